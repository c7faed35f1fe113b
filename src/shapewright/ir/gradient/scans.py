"""The VJP of a scan: one scan that runs its steps backwards, carrying the carries' cotangents."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence

from shapewright.ir import build
from shapewright.ir.formulas import Term
from shapewright.ir.gradient.rules import zero_cotangent
from shapewright.ir.gradient.totals import Totals, elements, estimate
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.scans import Scan, is_row

PullBack = Callable[
    [Sequence[tuple[Node, Node]], Collection[Node], Collection[Node]], Mapping[Node, Node]
]
"""From seeds, targets and leaves to cotangents."""

# The forward scan saves a value that takes this many multiply-adds an element, unless it is many
# times larger than what a step holds anyway. The backward scan recomputes every other.
_LEAST_SAVED_DEPTH = 8
_MOST_SAVED_GROWTH = 4


def scan_vjp(
    node: Node,
    cotangents: Sequence[Node | None],
    live: Container[Node],
    observed: Container[Node],
    pull_back: PullBack,
) -> Iterator[tuple[Node, Node]]:
    """Live values outside the scan, each with a cotangent. `observed` broadcasts get their own."""
    scan = Scan.of(node)
    rows = [each for each in scan.body if is_row(each, scan.step)]
    # A broadcast's cotangent is summed within each step, where it is still part of a product.
    constants = list(dict.fromkeys(_unbroadcast(each, observed) for each in scan.inputs))

    backward = build.step(scan.length)
    of_stacks, of_lasts = cotangents[: len(scan.emitted)], cotangents[len(scan.emitted) :]
    # A zero cotangent for any other carry could meet an infinity, and spoil the rest.
    needed = set(scan.needed_for(index for index, g in enumerate(cotangents) if g))
    carried = {
        carry: build.carry(g or zero_cotangent(carry), backward)
        for carry, g in zip(scan.updates, of_lasts, strict=True)
        if carry.dtype.is_float and carry in needed
    }
    seeds = [(x, _row(g, backward)) for x, g in zip(scan.emitted, of_stacks, strict=True) if g]
    seeds += [(scan.updates[carry], g) for carry, g in carried.items()]
    targets = [
        *carried,
        *(row for row in rows if row.operands[0] in live),
        *(each for each in constants if each in live),
    ]
    found = pull_back(seeds, set(targets), {*scan.updates, *rows, *constants})
    per_step = _replayed(scan, rows, {x: found[x] for x in targets if x in found}, backward)

    totals = Totals(
        backward,
        {g: per_step.get(carry) or zero_cotangent(carry) for carry, g in carried.items()},
        stacked=[per_step[row] for row in rows if row in per_step],
        summed=[per_step[each] for each in constants if each in per_step],
    )
    yield from ((row.operands[0], totals.stack(per_step[row])) for row in rows if row in per_step)
    yield from ((each, totals.sum(per_step[each])) for each in constants if each in per_step)
    for carry, g in carried.items():
        if carry.operands[0] in live:
            yield carry.operands[0], totals.last(g)


def _unbroadcast(node: Node, observed: Container[Node]) -> Node:
    while node.op is Op.EXPAND and node not in observed:
        node = node.operands[0]
    return node


def _row(sequence: Node, backward: Node) -> Node:
    return build.index(build.flip(sequence, 0), [backward])


def _replayed(
    scan: Scan, rows: Sequence[Node], cotangents: Mapping[Node, Node], backward: Node
) -> dict[Node, Node]:
    """The cotangents, with the forward values in them read or recomputed in the backward scan."""
    from shapewright.ir.flops import own_multiply_adds  # Few .uir files need composites.

    held = sum(map(elements, (*scan.updates, *rows)))
    in_scope = frozenset().union(*(each.free for each in scan.inputs), [scan.step])
    saved: list[Node] = []

    def is_saved(node: Node) -> bool:
        if node in scan.updates:
            return True
        if node.results or not node.free <= in_scope or elements(node) > _MOST_SAVED_GROWTH * held:
            return False
        return estimate(own_multiply_adds(node)) >= _LEAST_SAVED_DEPTH * elements(node)

    replay = {scan.step: (Term(build.size(scan.length - 1)) - Term(backward)).node}
    replay |= {row: _row(row.operands[0], backward) for row in rows}

    def recomputed_from(node: Node) -> Sequence[Node]:
        if scan.step not in node.free:
            replay[node] = node
        elif is_saved(node):
            saved.append(node)
        elif node not in replay:
            return node.operands
        return ()

    post_order(cotangents.values(), recomputed_from)
    if saved:
        stacks = build.results(build.scan(scan.step, saved, scan.updates.items()))
        replay |= {x: _row(stack, backward) for x, stack in zip(saved, stacks, strict=False)}
    return {target: build.substitute(g, replay) for target, g in cotangents.items()}
