"""Puts the loads, stores and loops of each block in an order that honours the versions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from shapewright.ir.accesses import accesses
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.format.verifier.placement import Path, Placement, shared_path
from shapewright.ir.nodes import EFFECTS, Node, Op, post_order
from shapewright.ir.program import Block, Loop


def order_statements(
    placement: Placement, results: Sequence[Node], restores: Sequence[Node]
) -> Block:
    """The program's body. Loads that nothing needs take part in the order, and are then dropped."""
    if not placement.accesses:
        return ()
    saves = [restore.operands[1] for restore in restores]
    nodes = list(dict.fromkeys([*placement.nodes, *saves]))
    earlier = _predecessors(nodes, placement)
    order = post_order(nodes, lambda node: earlier.get(node, ()))
    _check_acyclic(order, earlier)

    needed = set(post_order([*results, *saves, *(each for each in nodes if each.op in EFFECTS)]))
    blocks: dict[Path, list[Node]] = defaultdict(list)
    for node in order:
        if node.op in EFFECTS or (node.op is Op.LOAD and node in needed):
            blocks[placement.path(node)].append(node)
    private: dict[Node, list[Node]] = defaultdict(list)
    for storage, counter in placement.private.items():
        private[counter].append(storage)

    def item(node: Node) -> Node | Loop:
        if node.op is not Op.END:
            return node
        counter = node.operands[-1]
        body = tuple(map(item, blocks[placement.loops[counter]]))
        return Loop(counter, body, tuple(private[counter]))

    return (*map(item, blocks[()]), *restores)


def _predecessors(nodes: Sequence[Node], placement: Placement) -> dict[Node, list[Node]]:
    """What must run before each node, in its own block. An `end` stands for its whole loop."""
    earlier: dict[Node, list[Node]] = defaultdict(list)

    def require(first: Node, second: Node) -> None:
        paths = placement.path(first), placement.path(second)
        if paths[0] != paths[1]:
            depth = len(shared_path(*paths))
            if depth < len(paths[0]):
                first = placement.ends[paths[0][depth]]
                if first is second:
                    return
            if depth < len(paths[1]):
                second = placement.ends[paths[1][depth]]
        earlier[second].append(first)

    for node in nodes:
        for operand in node.operands:
            require(operand, node)
        if node.op is Op.LOAD or node.op is Op.MMA:
            for place in accesses(node):
                writer = placement.writers.get(place.version)
                if writer and writer is not node:
                    require(node, writer)
    return earlier


def _check_acyclic(order: list[Node], earlier: dict[Node, list[Node]]) -> None:
    position = {node: index for index, node in enumerate(order)}
    for node in order:
        for other in earlier.get(node, ()):
            if position[other] >= position[node]:
                between = order[position[node] : position[other] + 1]
                ahead = set(post_order([node], lambda each: earlier.get(each, ())))
                cycle = [each for each in between if each in ahead]
                raise _cycle_error(cycle)


def _cycle_error(cycle: list[Node]) -> InvalidProgramError:
    """Name a write and a read of the cycle, which always has the former."""
    write = next((node for node in cycle if node.op in EFFECTS), cycle[0])
    reads = [node for node in cycle if node.op is Op.LOAD]
    return InvalidProgramError(
        "E_UIR_MEMORY",
        "no order works: something must run before this, yet needs what this writes",
        write,
        related=dict.fromkeys(reads[:2], "this load is part of the cycle"),
        fix="loads of a version run before the store into it, so they can't depend on a later one",
    )
