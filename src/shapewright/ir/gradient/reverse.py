"""Walks a graph backwards, handing each node's gradient on to its operands."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from shapewright.diagnostics import Span
from shapewright.ir import build
from shapewright.ir.build.checks import describe, require_alike
from shapewright.ir.build.scalars import FLOATS
from shapewright.ir.calls import caller_operands
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.formulas import Term
from shapewright.ir.gradient.rules import gradient_dtype, has_rule, vjp
from shapewright.ir.nodes import ELEMENTWISE, MEMORY, Node, Op, post_order

_Shares = Iterator[tuple[Node, Node]]


def gradients(y: Node, xs: Sequence[Node], *, computed_offsets: bool = True) -> list[Node]:
    """The gradient of the scalar `y` with respect to each of `xs`.

    The published format has none for a `shrink` or `index` at `computed_offsets`.
    """
    if y.dtype not in FLOATS or y.shape or y.op in MEMORY:
        raise _refusal(f"a gradient is taken of an f32 scalar, not of {describe(y)}")
    return pull_back([(y, build.const(1.0, y.dtype))], xs, computed_offsets=computed_offsets)


def gradients_with_origins(
    y: Node, xs: Sequence[Node], origins: Mapping[Node, Span]
) -> tuple[list[Node], dict[Node, Span]]:
    """`gradients`, and `origins` extended: a share comes from where the node that gave it does."""
    seen, extended = set(post_order([y])), dict(origins)

    def note(giver: Node, amount: Node) -> None:
        made = [] if amount in seen else post_order([amount], unseen_operands)
        seen.update(made)
        if giver in origins:
            extended.update(dict.fromkeys(made, origins[giver]))

    def unseen_operands(node: Node) -> Iterable[Node]:
        return (operand for operand in node.operands if operand not in seen)

    found = _pull_back([(y, build.const(1.0, y.dtype))], set(xs), (), note=note)
    return [found.get(x) or _zeros(x) for x in xs], extended


def pull_back(
    seeds: Sequence[tuple[Node, Node]], xs: Sequence[Node], *, computed_offsets: bool = True
) -> list[Node]:
    """The gradient of each of `xs`, given some values, each paired with its own gradient."""
    for value, g in seeds:
        require_alike("a seed", _zeros(value), g)
    for x in xs:
        if x.dtype not in FLOATS or x.op in MEMORY or x.op is Op.CONST:
            what = "a literal" if x.op is Op.CONST else describe(x)
            raise _refusal(f"a gradient is taken with respect to an f32 value, not {what}")
    ends = [*xs, *(value for value, _ in seeds)]
    if any(variable.op is Op.RANGE for node in ends for variable in node.free):
        raise _refusal("a gradient can't depend on an open range")
    found = _pull_back(seeds, set(xs), (), computed_offsets)
    return [found.get(x) or _zeros(x) for x in xs]


def _pull_back(
    seeds: Sequence[tuple[Node, Node]],
    targets: Collection[Node],
    leaves: Collection[Node],
    computed_offsets: bool = True,
    note: Callable[[Node, Node], None] = lambda giver, amount: None,
) -> dict[Node, Node]:
    """The gradient of each live node that gets one. The walk does not look under `leaves`."""

    def operands(node: Node) -> tuple[Node, ...]:
        return () if node in leaves else caller_operands(node)

    order = post_order((node for node, _ in seeds), operands)
    live: set[Node] = set()
    for node in order:
        if node in targets or (node.op is not Op.DETACH and not live.isdisjoint(operands(node))):
            live.add(node)
    if live.isdisjoint(node for node, _ in seeds):
        return {}
    for node in order:
        is_known = node.op in ELEMENTWISE or node.op in _NESTED or has_rule(node.op)
        if node in live and node not in targets and not is_known:
            message = f"a gradient can't pass through {node.op.value}"
            raise _refusal(message, {node: "this depends on the variable"})

    totals: dict[Node, Node] = {}

    def receive(shares: Iterable[tuple[Node, Node]], giver: Node | None = None) -> None:
        for node, amount in shares:
            earlier = totals.get(node)
            totals[node] = build.elementwise(Op.ADD, earlier, amount) if earlier else amount
            if giver:
                note(giver, totals[node])

    receive(seed for seed in seeds if seed[0] in live)
    for node in reversed(order):
        if node not in totals or node.op is Op.DETACH or live.isdisjoint(operands(node)):
            continue
        if node.op is Op.COMPOSITE:
            receive(_through_composite(node, totals[node], live), node)
        elif node.op is Op.SCAN:
            receive(_through_scan(node, totals[node], live), node)
        else:
            receive(_through_primitive(node, totals[node], live, computed_offsets), node)
    return totals


_NESTED = (Op.COMPOSITE, Op.SCAN, Op.CARRY)


def _through_primitive(node: Node, g: Node, live: set[Node], computed_offsets: bool) -> _Shares:
    for position, operand in enumerate(node.operands):
        if operand not in live or not operand.dtype.is_float:
            continue
        if node.op is Op.CARRY:
            raise _refusal("a gradient inside a scan can't reach back through a carry")
        is_computed = node.op in (Op.SHRINK, Op.INDEX) and any(
            offset.op is not Op.CONST for offset in node.operands[1:]
        )
        if is_computed and not computed_offsets:
            message = f"a gradient can pass through {node.op.value} only at literal offsets"
            raise _refusal(message, {node: "these are computed"})
        yield operand, vjp(node, position, g)


def _through_composite(node: Node, g: Node, live: set[Node]) -> _Shares:
    from shapewright.ir import composites  # Few .uir files need them.

    if (shares := composites.ruled_shares(node, g)) is not None:
        return ((operand, amount) for operand, amount in shares if operand in live)
    operands = dict.fromkeys(node.operands)
    meaning = composites.decompose_over_operands(node)
    found = _pull_back([(meaning, g)], live.intersection(operands), operands)
    return ((operand, found[operand]) for operand in operands if operand in found)


def _through_scan(scan: Node, g: Node, live: set[Node]) -> _Shares:
    """Scan the steps in reverse, carrying the gradient of each state."""
    step, emitted = scan.operands[:2]
    length = step.attrs["length"]
    updates = list(zip(scan.operands[2::2], scan.operands[3::2], strict=True))
    nodes = post_order(scan.operands, lambda node: node.operands if step in node.free else ())
    # A row that is read at each step gets one share a step, not a mostly zero copy of its source.
    rows = [
        node
        for node in nodes
        if node.op is Op.INDEX
        and node.operands[1:] == (step,)
        and step not in node.operands[0].free
        and node.operands[0].shape[0] == length
    ]
    constants = [node for node in nodes if step not in node.free]
    states = {state: following for state, following in updates if state.dtype.is_float}
    targets = {*states, *(each for each in (*rows, *constants) if each in live)}

    backward = build.step(length)
    time = (Term(build.size(length - 1)) - Term(backward)).node
    carried = {state: build.carry(_zeros(state), backward) for state in states}
    seeds = [(emitted, build.index(g, [time])), *((states[s], carried[s]) for s in states)]
    found = _pull_back(seeds, targets, {*rows, *constants, *scan.operands[2::2]})

    replay = {step: time} | {
        state: build.index(build.scan(step, state, updates), [time]) for state, _ in updates
    }

    def is_copied(node: Node) -> bool:
        return step in node.free and node not in replay

    roots = [found[target] for target in nodes if target in targets and target in found]
    for node in post_order(roots, lambda node: node.operands if is_copied(node) else ()):
        if is_copied(node):
            replay[node] = build.rebuild(node, [replay.get(each, each) for each in node.operands])

    def per_step(node: Node) -> Node:
        return replay.get(found[node], found[node]) if node in found else _zeros(node)

    def over_steps(node: Node) -> Node:
        return build.scan(backward, per_step(node), [(carried[s], per_step(s)) for s in states])

    for node in nodes:
        if node not in targets or node not in found:
            continue
        if node in rows:
            yield node.operands[0], build.flip(over_steps(node), 0)
        elif node not in states:
            yield node, build.reduce(over_steps(node), Op.ADD)
        elif node.operands[0] in live:
            yield node.operands[0], build.index(over_steps(node), [length - 1])


def _zeros(like: Node) -> Node:
    return build.full(0.0, gradient_dtype(like), like.shape)


def _refusal(message: str, related: dict[Node, str] | None = None) -> InvalidProgramError:
    return InvalidProgramError("E_UIR_GRADIENT", message, related=related)
