"""Rules that drop, merge or cancel the ops that only move elements."""

from __future__ import annotations

from typing import cast

import numpy as np

from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.build.scalars import ARITHMETIC
from shapewright.ir.nodes import ELEMENTWISE, Node, Op, Shape
from shapewright.ir.simplifier.patterns import (
    Rule,
    filled,
    literal_offsets,
    repeated,
    scalar_under,
)

MOVEMENT = frozenset(
    {Op.RESHAPE, Op.PERMUTE, Op.PAD, Op.SHRINK, Op.EXPAND, Op.INDEX, Op.FLIP, Op.WINDOW}
)


def _numeric(shape: Shape) -> tuple[int, ...] | None:
    return cast(tuple[int, ...], shape) if all(isinstance(size, int) for size in shape) else None


def _moves_nothing(node: Node) -> Node | None:
    return node.operands[0] if node.operands[0].shape == node.shape else None


def _keeps_the_sequence(node: Node) -> Node | None:
    """An op that only adds, drops or moves axes of size 1 is a reshape."""
    source = node.operands[0]
    if node.op is Op.PERMUTE:
        long_axes = [axis for axis in node.attrs["order"] if source.shape[axis] != 1]
        keeps = long_axes == sorted(long_axes)
    elif node.op is Op.FLIP:
        keeps = source.shape[node.attrs["axis"]] == 1
    else:
        keeps = build.element_count(source.shape) == build.element_count(node.shape)
    is_constant = source.op is Op.CONST or (source.op is Op.STACK and node.op is Op.INDEX)
    return build.reshape(source, node.shape) if keeps and not is_constant else None


def _moves_one_value(node: Node) -> Node | None:
    source = node.operands[0]
    scalar = scalar_under(source)
    if scalar is None or not source.shape:
        return None
    if node.op is Op.REDUCE and node.attrs["op"] is not Op.MAX:
        return None
    if node.op is Op.PAD and not (
        node.dtype in ARITHMETIC and scalar is build.const(node.attrs["value"], node.dtype)
    ):
        return None
    return repeated(scalar, node.shape)


def _merge_with_same_op(node: Node) -> Node | None:
    inner = node.operands[0]
    if inner.op is not node.op:
        return None
    source, first, second = inner.operands[0], inner.attrs, node.attrs
    match node.op:
        case Op.RESHAPE | Op.EXPAND:
            return build.rebuild(node, [source])
        case Op.PERMUTE:
            return build.permute(source, [first["order"][axis] for axis in second["order"]])
        case Op.INDEX:
            return build.index(source, [*inner.operands[1:], *node.operands[1:]])
        case Op.FLIP if first == second:
            return source
        case Op.PAD if repr(first["value"]) == repr(second["value"]):
            pairs = zip(first["pads"], second["pads"], strict=True)
            return build.pad(source, [(a + c, b + d) for (a, b), (c, d) in pairs], first["value"])
        case Op.REDUCE if first["op"] is second["op"]:
            if first["op"] is Op.MAX or not node.dtype.is_float:  # Else the order would change.
                return build.reduce(source, first["op"], first["pop"] + second["pop"])
    return None


def _pick_from_shrink(node: Node) -> Node | None:
    inner, *outer = node.operands
    if inner.op is not Op.SHRINK:
        return None
    source, *starts = inner.operands
    if source.shape[len(outer) :] != inner.shape[len(outer) :]:
        return None
    pairs = list(zip(starts, outer, strict=False))
    if any(a.dtype is not b.dtype for a, b in pairs):
        return None
    return build.rebuild(node, [source, *(build.elementwise(Op.ADD, a, b) for a, b in pairs)])


def _pick_from_pad(node: Node) -> Node | None:
    """Crop the source and pad what is left, if one of the two then has nothing to do."""
    padded, offsets = node.operands[0], literal_offsets(node)
    if padded.op is not Op.PAD or offsets is None or not _numeric(padded.shape):
        return None
    source, value = padded.operands[0], padded.attrs["value"]
    sizes, box = _numeric(source.shape), _numeric(node.shape)
    if sizes is None or box is None:
        return None
    if node.op is Op.INDEX:
        offsets, box = offsets + [0] * len(box), (1,) * len(offsets) + box
    starts, kept, pads = [], [], []
    for offset, length, size, (before, _) in zip(
        offsets, box, sizes, padded.attrs["pads"], strict=True
    ):
        start, stop = max(offset - before, 0), min(offset - before + length, size)
        if start >= stop:
            return filled(node, value) if node.dtype in ARITHMETIC else None
        starts.append(start)
        kept.append(stop - start)
        pads.append((start + before - offset, offset + length - before - stop))
    if tuple(kept) == box:
        if node.op is Op.SHRINK:
            return build.shrink(source, starts, kept)
        if source.shape[len(node.operands) - 1 :] == node.shape:
            return build.index(source, starts[: len(node.operands) - 1])
    if tuple(kept) == sizes and node.op is Op.SHRINK:
        return build.pad(source, pads, value)
    return None


def _pick_from_expand(node: Node) -> Node | None:
    expanded, *offsets = node.operands
    if expanded.op is not Op.EXPAND or not expanded.operands[0].shape:
        return None
    source = expanded.operands[0]
    starts: list[Node | Size] = [
        0 if size == 1 else offset for size, offset in zip(source.shape, offsets, strict=False)
    ]
    if node.op is Op.INDEX:
        picked = build.index(source, starts)
    else:
        sizes = [1 if old == 1 else new for old, new in zip(source.shape, node.shape, strict=True)]
        picked = source if tuple(sizes) == source.shape else build.shrink(source, starts, sizes)
    if picked.shape == node.shape:
        return picked
    return build.expand(source, node.shape) if picked is source else None


def _pick_from_stack(node: Node) -> Node | None:
    stacked, *offsets = node.operands
    if stacked.op is not Op.STACK or offsets[0].op is not Op.CONST:
        return None
    start = offsets[0].attrs["value"]
    if node.op is Op.INDEX:
        part = stacked.operands[start]
        return build.index(part, offsets[1:]) if offsets[1:] else part
    if node.shape[1:] == stacked.shape[1:] and isinstance(node.shape[0], int):
        return build.stack(stacked.operands[start : start + node.shape[0]])
    return None


def _index_through(node: Node) -> Node | None:
    """Index what a permute, a reshape or an elementwise op was made from."""
    source, *indices = node.operands
    if source.op is Op.PERMUTE and not node.shape:
        order = source.attrs["order"]
        moved = [indices[order.index(axis)] for axis in range(len(order))]
        return build.index(source.operands[0], moved)
    offsets = literal_offsets(node)
    if source.op is Op.RESHAPE and not node.shape and offsets:
        before, after = _numeric(source.operands[0].shape), _numeric(source.shape)
        if before and after:
            place = np.unravel_index(np.ravel_multi_index(offsets, after), before)
            return build.index(source.operands[0], map(int, place))
    if source.op in ELEMENTWISE and all(
        scalar_under(each) or (offsets and each.op is Op.STACK) for each in source.operands
    ):
        return build.rebuild(source, [build.index(each, indices) for each in source.operands])
    return None


def _stack_of_parts(node: Node) -> Node | None:
    """A stack of one scalar is an expand, and one of consecutive rows is a shrink."""
    first = node.operands[0]
    scalar = scalar_under(first)
    if scalar and all(part is first for part in node.operands):
        return build.expand(scalar, node.shape)
    if first.op is not Op.INDEX or len(first.operands) != 2:
        return None
    source, offsets = first.operands[0], literal_offsets(first)
    if offsets and all(
        part.op is Op.INDEX and part.operands[0] is source and literal_offsets(part) == [row]
        for row, part in enumerate(node.operands, offsets[0])
    ):
        return build.shrink(source, offsets + [0] * len(first.shape), node.shape)
    return None


def _compute_before_moving(node: Node) -> Node | None:
    """Move the result once, rather than each operand in the same way."""
    first = node.operands[0]
    if len(set(node.operands)) < 2 or first.op not in (Op.RESHAPE, Op.PERMUTE, Op.EXPAND):
        return None
    if any(each.op is not first.op or each.attrs != first.attrs for each in node.operands):
        return None
    sources = [each.operands[0] for each in node.operands]
    if any(source.shape != sources[0].shape for source in sources):
        return None
    return build.rebuild(first, [build.rebuild(node, sources)])


RULES: tuple[Rule, ...] = (
    ({Op.RESHAPE, Op.PAD, Op.SHRINK, Op.EXPAND, Op.CONCAT}, _moves_nothing),
    (MOVEMENT | {Op.REDUCE}, _moves_one_value),
    (MOVEMENT | {Op.REDUCE}, _merge_with_same_op),
    ({Op.SHRINK, Op.INDEX}, _pick_from_pad),
    ({Op.SHRINK, Op.INDEX}, _pick_from_stack),
    ({Op.SHRINK, Op.INDEX}, _pick_from_expand),
    ({Op.SHRINK, Op.INDEX}, _pick_from_shrink),
    ({Op.INDEX}, _index_through),
    ({Op.PERMUTE, Op.FLIP, Op.REDUCE, Op.INDEX}, _keeps_the_sequence),
    ({Op.STACK}, _stack_of_parts),
    (ELEMENTWISE, _compute_before_moving),
)
