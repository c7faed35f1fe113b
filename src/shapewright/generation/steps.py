"""A network as a program that takes a few more positions of a sequence, and a state."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import Symbol, as_symbol, substitute, symbols_of
from shapewright.generation.axes import LATEST, Track
from shapewright.generation.caches import Cache, Occupancy
from shapewright.generation.context import split_context
from shapewright.generation.rows import STARTS, RowStepper
from shapewright.generation.stepping import Stepper, refusal
from shapewright.ir import build
from shapewright.ir.collector import collector_paused
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.passes import bind
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, full
from shapewright.module import Module, as_module
from shapewright.plan import Plan

# A call's working memory grows with its positions, so a long prompt is fed in parts. Beyond this
# many, products gain no more speed.
_POSITIONS_AT_ONCE = 256


@dataclass(frozen=True)
class Step:
    """`program` takes the network's inputs and then the states; it gives its outputs, then theirs.

    The symbol `length` counts the new positions, and `past` those before them. While `past` is 0,
    states need only have the right shapes.
    """

    program: Program
    length: str
    past: str
    states: Mapping[str, str]
    """For each output that is a state, the input that it becomes in the next call."""
    caches: Mapping[str, Cache]
    """The layout of some of those inputs."""
    occupancies: Mapping[int, Occupancy]
    """The sizes of the caches, by their window."""
    most_at_once: int
    """How many positions are worth passing in one call."""
    context: Program | None = None
    """From the inputs that do not grow, the last inputs of `program`. It runs once."""


def length_symbol(network: Plan | Module) -> Symbol | None:
    """The size that grows as a sequence goes on; None if no size varies but the batch's."""
    signature = network.signature
    inputs, outputs = (
        {each for port in ports.values() for size in port.sizes[1:] for each in symbols_of(size)}
        for ports in (signature.inputs, signature.outputs)
    )
    batches = {
        each for p in signature.inputs.values() for size in p.sizes[:1] for each in symbols_of(size)
    }
    inputs = {each for each in inputs - batches if each.name not in signature.aliases}
    found = inputs & outputs or inputs
    if len(found) > 1:
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"only one size can grow, but the inputs vary in {listed(sorted(map(str, found)))}",
            fix="fix the other sizes with plan.bind",
        )
    return next(iter(found), None)


def position_limit(network: Plan | Module, length: Symbol) -> int:
    """The longest sequence that the network takes."""
    return network.signature.ranges[length.name][-1]


@collector_paused()
def derive_step(
    network: Plan | Module,
    length: Symbol,
    *,
    last_only: bool = False,
    page: int = 0,
    ones: Collection[str] = (),
) -> Step:
    """The step of a causal network. With `last_only`, outputs have only the last position.

    With a `page`, it is the step for native code: it has `Cache`s, and a context. The inputs
    named in `ones` are taken to be all ones, as masks mostly are.
    """
    module = as_module(network)
    whole, past = _whole(module, ones), _past_symbol(module, length)
    stepper = Stepper(whole, length, past, page)
    outputs = _stepped_outputs(stepper, whole)
    step = _step_of(
        stepper, whole.inputs, _at_last_position(stepper, outputs) if last_only else outputs
    )
    if not page:
        return step
    fixed = [name for name, node in whole.inputs.items() if length.expr not in node.shape]
    changing = {length, *(each for sizes in step.occupancies.values() for each in sizes)}
    context, program = split_context(step.program, fixed, changing)
    return replace(step, program=program, context=context)


@collector_paused()
def derive_row_step(
    module: Module, length: Symbol, page: int, ones: Collection[str]
) -> Step | None:
    """As `RowStepper` says, with the caches of `derive_step`. None if it has any other memory."""
    ports = module.signature.inputs.values()
    batch = as_symbol(next(iter(ports)).sizes[0])
    if batch is None or any(port.sizes != (batch.expr, length.expr) for port in ports):
        return None
    try:
        whole = bind(_whole(module, ones), {batch.name: 1})
        stepper = RowStepper(whole, length, _past_symbol(module, length), page)
        outputs = _stepped_outputs(stepper, whole)
    except ShapewrightError:
        return None
    if stepper.updates.keys() != stepper.caches.keys() or LATEST in stepper.tracks.values():
        return None
    return _step_of(stepper, {**whole.inputs, STARTS: stepper.starts.node}, outputs)


def _whole(module: Module, ones: Collection[str]) -> Program:
    for each in module.plan.nodes if module.has_plan else ():
        if each.operator.forward is None:
            raise refusal(f"{each.operator.alias} brings its own module", each.span)
    whole = bind(module.program, module.signature.aliases)
    if not ones:
        return whole
    masks = (whole.inputs[name] for name in ones)
    replaced = {mask: full(mask.shape, 1, mask.dtype).node for mask in masks}
    for root in whole.roots:
        build.substitute(root, replaced)
    return replace(whole.with_nodes(replaced), inputs=whole.inputs)


def _past_symbol(module: Module, length: Symbol) -> Symbol:
    """The caches' sizes begin with its name."""
    name = f"{length.name}_past"
    while any(each.startswith(name) for each in module.signature.symbols):
        name += "_"
    return Symbol(name, 0)


def _stepped_outputs(stepper: Stepper, whole: Program) -> dict[str, Node]:
    length = stepper.follower.length
    outputs = {name: stepper.visit(node) for name, node in whole.outputs.items()}
    for name, node in outputs.items():
        axis = stepper.follower.axis_of(node)
        if axis is not None and node.shape[axis] != length.expr:
            reason = f"{name} has {node.shape[axis]} positions for the input's {length}"
            raise refusal(reason, whole.origins.get(whole.outputs[name]))
    return outputs


def _step_of(stepper: Stepper, inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> Step:
    olds = {state.attrs["name"]: state for state in stepper.updates}
    news = {f"{name}.next": stepper.updates[state] for name, state in olds.items()}
    return Step(
        Program({**inputs, **olds}, {**outputs, **news}, origins=stepper.origins),
        stepper.follower.length.name,
        stepper.occupancies[0].held.name,
        dict(zip(news, olds, strict=True)),
        {state.attrs["name"]: cache for state, cache in stepper.caches.items()},
        stepper.occupancies,
        _POSITIONS_AT_ONCE,
    )


def _at_last_position(stepper: Stepper, outputs: Mapping[str, Node]) -> dict[str, Node]:
    """Whatever no state needs, such as a language model's head, is computed for one position."""
    length = stepper.follower.length
    needed_whole = set(post_order(stepper.updates.values()))

    def track_of(node: Node) -> Track | None:
        track = stepper.tracks[node]
        return None if track is LATEST else track

    def operands(node: Node) -> tuple[Node, ...]:
        track = track_of(node)
        if track is None or node not in stepper.unchanged or node.op is Op.RESULT:
            return ()
        return node.operands if track.inner is None or node not in needed_whole else ()

    lasts: dict[Node, Node] = {}
    for node in post_order(outputs.values(), operands):
        if operands(node):
            given = [lasts[operand] for operand in node.operands]
            lasts[node] = build.resize(node, given, lambda size: substitute(size, {length: 1}))
        else:
            track = track_of(node)
            lasts[node] = _last_position(Tensor(node), track, length).node if track else node
        if span := stepper.origins.get(node):
            stepper.origins.setdefault(lasts[node], span)
    return {name: lasts[node] for name, node in outputs.items()}


def _last_position(x: Tensor, track: Track, length: Symbol) -> Tensor:
    apart = x.unflatten(track.axis, (-1, length.expr + track.margin, track.inner or 1))
    last = apart.slice(track.axis + 1, length.expr - 1, 1 + track.margin)
    return last.flatten(track.axis, track.axis + 2)
