"""Movement ops as maps between indices. None of them copies anything."""

from __future__ import annotations

import math
from collections.abc import Sequence

from shapewright.compiler.kernels.facts import static_shape
from shapewright.dims import Size
from shapewright.ir.nodes import Node, Op

Position = tuple[Size, ...]


def source_position(node: Node, index: Position) -> Position:
    """Where in its operand a reshape, permute, flip, expand or window finds this element."""
    shape, attrs = static_shape(node.operands[0]), node.attrs
    match node.op:
        case Op.RESHAPE:
            return _reshape(index, static_shape(node), shape)
        case Op.PERMUTE:
            return tuple(index[attrs["order"].index(axis)] for axis in range(len(index)))
        case Op.FLIP:
            return replaced(index, attrs["axis"], shape[attrs["axis"]] - 1 - index[attrs["axis"]])
        case Op.EXPAND:
            return tuple(0 if length == 1 else i for i, length in zip(index, shape, strict=False))
    start = index[attrs["axis"]] * attrs["stride"]
    return replaced(index[:-1], attrs["axis"], start + index[-1] * attrs["dilation"])


def result_position(node: Node, index: Position) -> Position:
    """Where a reshape, permute or flip puts this element of its operand."""
    if node.op is Op.RESHAPE:
        return _reshape(index, static_shape(node.operands[0]), static_shape(node))
    if node.op is Op.PERMUTE:
        return tuple(index[axis] for axis in node.attrs["order"])
    return source_position(node, index)


def replaced(index: Position, axis: int, value: Size) -> Position:
    return (*index[:axis], value, *index[axis + 1 :])


def unflatten(offset: Size, shape: Sequence[int]) -> Position:
    """The row-major index of an offset that is in range."""
    index = [offset // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (*index[:1], *(i % length for i, length in zip(index[1:], shape[1:], strict=True)))


def _reshape(index: Position, shape: Sequence[int], new_shape: Sequence[int]) -> Position:
    # Runs of axes with equal products are converted apart, which keeps each expression small.
    result: list[Size] = []
    offset: Size = 0
    elements = 1
    for i, length in zip(index, shape, strict=True):
        offset, elements = offset * length + i, elements * length
        remaining = new_shape[len(result) :]
        for count in range(1, len(remaining) + 1):
            if math.prod(remaining[:count]) == elements:
                result += unflatten(offset, remaining[:count])
                offset, elements = 0, 1
                break
    return (*result, *[0] * (len(new_shape) - len(result)))
