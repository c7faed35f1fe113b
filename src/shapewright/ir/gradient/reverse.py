"""Walks a graph backwards, handing each node's cotangent on to its operands."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from shapewright.diagnostics import Span
from shapewright.ir import build
from shapewright.ir.build.checks import describe, require_alike
from shapewright.ir.build.scalars import FLOATS
from shapewright.ir.calls import caller_operands
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.gradient.rules import has_rule, vjp, zero_cotangent
from shapewright.ir.gradient.scans import scan_vjp
from shapewright.ir.nodes import ELEMENTWISE, MEMORY, Node, Op, post_order
from shapewright.ir.scans import Scan

_Cotangents = Iterator[tuple[Node, Node]]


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
    """`gradients`, and `origins` extended: a cotangent comes from where its giver does."""
    seen, extended = set(post_order([y])), dict(origins)

    def note(giver: Node, g: Node) -> None:
        made = [] if g in seen else post_order([g], unseen_operands)
        seen.update(made)
        if giver in origins:
            extended.update(dict.fromkeys(made, origins[giver]))

    def unseen_operands(node: Node) -> Iterable[Node]:
        return (operand for operand in node.operands if operand not in seen)

    found = _pull_back([(y, build.const(1.0, y.dtype))], set(xs), (), note=note)
    return [found.get(x) or zero_cotangent(x) for x in xs], extended


def pull_back(
    seeds: Sequence[tuple[Node, Node]], xs: Sequence[Node], *, computed_offsets: bool = True
) -> list[Node]:
    """The cotangent of each of `xs`, given some values, each paired with its own cotangent."""
    for value, g in seeds:
        require_alike("a seed", zero_cotangent(value), g)
    for x in xs:
        if x.dtype not in FLOATS or x.op in MEMORY or x.op is Op.CONST:
            what = "a literal" if x.op is Op.CONST else describe(x)
            raise _refusal(f"a gradient is taken with respect to an f32 value, not {what}")
    ends = [*xs, *(value for value, _ in seeds)]
    if any(variable.op is Op.RANGE for node in ends for variable in node.free):
        raise _refusal("a gradient can't depend on an open range")
    found = _pull_back(seeds, set(xs), (), computed_offsets)
    return [found.get(x) or zero_cotangent(x) for x in xs]


def _pull_back(
    seeds: Sequence[tuple[Node, Node]],
    targets: Collection[Node],
    leaves: Collection[Node],
    computed_offsets: bool = True,
    note: Callable[[Node, Node], None] = lambda giver, g: None,
) -> dict[Node, Node]:
    """The cotangent of each live node that gets one. The walk does not look under `leaves`."""

    def operands(node: Node) -> tuple[Node, ...]:
        if node in leaves:
            return ()
        return Scan.of(node).inputs if node.op is Op.SCAN else caller_operands(node)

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

    def receive(cotangents: Iterable[tuple[Node, Node]], giver: Node | None = None) -> None:
        for node, g in cotangents:
            earlier = totals.get(node)
            totals[node] = build.elementwise(Op.ADD, earlier, g) if earlier else g
            if giver:
                note(giver, totals[node])

    receive(seed for seed in seeds if seed[0] in live)
    for node in reversed(order):
        # The cotangent of a picked result waits for its producer, which takes them all at once.
        if node.op in (Op.DETACH, Op.RESULT) or live.isdisjoint(operands(node)):
            continue
        gs = [totals.get(each) for each in build.results(node)]
        if not any(gs):
            continue
        if node.op is Op.COMPOSITE:
            receive(_through_composite(node, gs, live), node)
        elif node.op is Op.SCAN:
            receive(scan_vjp(node, gs, live, {*targets, *leaves}, _pull_back), node)
        else:
            receive(_through_primitive(node, totals[node], live, computed_offsets), node)
    return totals


_NESTED = (Op.COMPOSITE, Op.SCAN, Op.CARRY, Op.RESULT)


def _through_primitive(node: Node, g: Node, live: set[Node], computed_offsets: bool) -> _Cotangents:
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


def _through_composite(node: Node, gs: Sequence[Node | None], live: set[Node]) -> _Cotangents:
    from shapewright.ir import composites  # Few .uir files need them.

    filled = [g or zero_cotangent(each) for each, g in zip(build.results(node), gs, strict=True)]
    if (cotangents := composites.ruled_cotangents(node, filled)) is not None:
        return ((operand, g) for operand, g in cotangents if operand in live)
    operands = dict.fromkeys(node.operands)
    meaning = composites.decompose_over_operands(node)
    values = meaning.operands if node.results else (meaning,)
    seeds = [(value, g) for value, g in zip(values, gs, strict=True) if g]
    found = _pull_back(seeds, live.intersection(operands), operands)
    return ((operand, found[operand]) for operand in operands if operand in found)


def _refusal(message: str, related: dict[Node, str] | None = None) -> InvalidProgramError:
    return InvalidProgramError("E_UIR_GRADIENT", message, related=related)
