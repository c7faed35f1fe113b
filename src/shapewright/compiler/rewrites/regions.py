"""Computes only the part of each tensor that some result needs, such as a last position."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from shapewright import dims
from shapewright.compiler.options import Options
from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.nodes import ELEMENTWISE, Node, Op, Shape, post_order
from shapewright.ir.program import Program

Region: TypeAlias = Mapping[int, tuple[Size, Size]]
"""The start and length that is needed of some axes. The others are needed whole."""

_NARROWED = ELEMENTWISE | {Op.PERMUTE, Op.RESHAPE, Op.EXPAND, Op.REDUCE}


def narrow_to_what_is_used(program: Program, options: Options) -> Program:
    order = post_order(program.roots)
    if options.is_plain or program.body or not any(node.op is Op.SHRINK for node in order):
        return program
    needed: dict[Node, Region] = {root: {} for root in program.roots}
    asked: dict[Node, Region] = {}
    for node in reversed(order):
        needed[node], asked[node] = _plan(node, needed[node])
        for number, operand in enumerate(node.operands):
            region = asked[node] if number == 0 or node.op in ELEMENTWISE else {}
            known = needed.get(operand, region)
            needed[operand] = {a: span for a, span in region.items() if known.get(a) == span}

    replaced: dict[Node, Node] = {}
    for node in order:
        operands = [replaced[operand] for operand in node.operands]
        if not asked[node] and not needed[node]:
            replaced[node] = build.rebuild(node, operands)
            continue
        count = len(operands) if node.op in ELEMENTWISE else 1
        for number, operand in enumerate(node.operands[:count]):
            rest = {a: span for a, span in asked[node].items() if a not in needed[operand]}
            operands[number] = _cut(operands[number], rest)
        shape = _narrowed(node.shape, needed[node])
        if node.op in (Op.RESHAPE, Op.EXPAND):
            make = build.reshape if node.op is Op.RESHAPE else build.expand
            replaced[node] = make(operands[0], shape)
        else:
            replaced[node] = operands[0] if node.op is Op.SHRINK else build.rebuild(node, operands)
    return program.with_nodes(replaced)


def _plan(node: Node, wanted: Region) -> tuple[Region, Region]:
    """What the node will compute of what is wanted, and what it asks of its operand for that."""
    if node.op is Op.SHRINK:
        starts = [offset.interval for offset in node.operands[1:]]
        if node.free or any(start.low != start.high for start in starts):
            return {}, {}
        spans = [wanted.get(axis, (0, length)) for axis, length in enumerate(node.shape)]
        moved = [
            (start.low + at, length) for start, (at, length) in zip(starts, spans, strict=True)
        ]
        whole = node.operands[0].shape
        return wanted, {axis: span for axis, span in enumerate(moved) if span != (0, whole[axis])}
    if node.op not in _NARROWED or not wanted:
        return {}, {}
    sources = {axis: source for axis, source in _source_axes(node) if axis in wanted}
    kept = wanted if node.op is Op.EXPAND else {axis: wanted[axis] for axis in sources}
    return kept, {source: wanted[axis] for axis, source in sources.items()}


def _source_axes(node: Node) -> Iterator[tuple[int, int]]:
    """Each axis that the node takes over from its operand, with its number there."""
    source = node.operands[0].shape
    for axis, length in enumerate(node.shape):
        if node.op is Op.PERMUTE:
            yield axis, node.attrs["order"][axis]
        elif node.op is Op.RESHAPE:
            before = dims.product(node.shape[:axis])
            alike = (n for n, each in enumerate(source) if each == length)
            yield from ((axis, n) for n in alike if dims.product(source[:n]) == before)
        elif node.op is not Op.EXPAND or source[axis : axis + 1] == (length,):
            yield axis, axis + node.attrs.get("pop", 0)


def _narrowed(shape: Shape, region: Region) -> Shape:
    return tuple(region[axis][1] if axis in region else n for axis, n in enumerate(shape))


def _cut(node: Node, region: Region) -> Node:
    starts = [region[axis][0] if axis in region else 0 for axis in range(len(node.shape))]
    return build.shrink(node, starts, _narrowed(node.shape, region)) if region else node
