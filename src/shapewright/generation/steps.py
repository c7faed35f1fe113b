"""A network as a program that takes a few more positions of a sequence, and a state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import Symbol, substitute, symbols_of
from shapewright.generation.axes import LATEST, Track
from shapewright.generation.stepping import Stepper, refusal
from shapewright.ir import build
from shapewright.ir.collector import collector_paused
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.passes import bind
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor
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
    caches: frozenset[str]
    """Those outputs that are their input with a row added for each new position."""
    most_at_once: int
    """How many positions are worth passing in one call."""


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
def derive_step(network: Plan | Module, length: Symbol, *, last_only: bool = False) -> Step:
    """The step of a causal network. With `last_only`, outputs have only the last position."""
    module = as_module(network)
    for each in module.plan.nodes if module.has_plan else ():
        if each.operator.forward is None:
            raise refusal(f"{each.operator.alias} brings its own module", each.span)
    whole = bind(module.program, module.signature.aliases)
    past = Symbol(f"{length.name}_past", 0)
    while past.name in module.signature.symbols:
        past = past._replace(name=past.name + "_")
    stepper = Stepper(whole, length, past)
    outputs = {name: stepper.visit(node) for name, node in whole.outputs.items()}
    for name, node in outputs.items():
        axis = stepper.follower.axis_of(node)
        if axis is not None and node.shape[axis] != length.expr:
            reason = f"{name} has {node.shape[axis]} positions for the input's {length}"
            raise refusal(reason, whole.origins.get(whole.outputs[name]))
    if last_only:
        outputs = _at_last_position(stepper, outputs)
    olds = {state.attrs["name"]: state for state in stepper.updates}
    news = {f"{name}.next": stepper.updates[state] for name, state in olds.items()}
    program = Program({**whole.inputs, **olds}, outputs | news, origins=stepper.origins)
    states = dict(zip(news, olds, strict=True))
    caches = frozenset(new for new, old in states.items() if past.expr in olds[old].shape)
    return Step(program, length.name, past.name, states, caches, _POSITIONS_AT_ONCE)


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
