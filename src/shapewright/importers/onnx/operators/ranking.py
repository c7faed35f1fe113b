"""Operators that find the greatest or least elements."""

from __future__ import annotations

import numpy as np

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers import floats
from shapewright.importers.onnx.operators.logic import ordered
from shapewright.importers.onnx.operators.reductions import reversed_order
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.values import Value, at_most, conform, described, invalid, on_host
from shapewright.ir.arrays import Array
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.tensor import DType, Tensor, arange, full, scan, where

MAX_SELECTED = 16
"""Each of these takes two passes over the axis. For more, NumPy partitions it."""


@operator("ArgMax", "ArgMin", uint64=True)
def arg_extreme(
    x: Value, *, axis: int, keepdims: int, select_last_index: int = 0, node: Site
) -> Tensor:
    axis = x.axis(axis)
    if x.shape[axis] == 0:
        raise invalid(f"axis {axis} of {x} has no elements")
    keys = ordered(x) if node.op_type == "ArgMax" else reversed_order(ordered(x))
    if select_last_index:
        found = -tensor.argmax(keys.flip(axis), axis=axis) + (keys.shape[axis] - 1)
    else:
        found = tensor.argmax(keys, axis=axis)
    return found.unsqueeze(axis) if keepdims else found


@operator("TopK", exact=True)
def top_k(
    x: Value, k: Value, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    axis, (count,) = x.axis(axis), k.sizes()
    if not (at_most(0, count) and at_most(count, x.shape[axis])):
        raise invalid(f"can't take {described([count])} along axis {axis} of {described(x.shape)}")
    if x.is_empty or not at_most(1, count):
        shape = [*x.shape[:axis], count if at_most(1, count) else 0, *x.shape[axis + 1 :]]
        return Value.empty(shape, x.dtype), Value.empty(shape, np.int64)
    keys = _integer_keys(x).moveaxis(axis, -1)
    keys = keys if largest else reversed_order(keys)
    if at_most(count, MAX_SELECTED):
        positions = _selected(keys, count)
    else:
        operands = [Value(keys), Value.of_sizes([count])]
        (found,) = on_host("greatest keys", _partitioned, operands, [np.int64])
        positions = conform(found.tensor, [*keys.shape[:-1], count])
    positions = positions.moveaxis(-1, axis)
    return Value(tensor.take_along(x.tensor, positions, axis=axis), x.dtype), Value(positions)


def _integer_keys(x: Value) -> Tensor:
    """NaN is above every number, and the two zeros are equal."""
    if not x.tensor.dtype.is_float:
        return ordered(x)
    bits = floats.bits(x.tensor + 0)
    return where(bits < 0, bits ^ WHOLE_RANGE[bits.dtype][1], bits)


def _selected(keys: Tensor, count: Size) -> Tensor:
    """The positions of the greatest keys on the last axis. Each step finds the next."""
    least, most = WHOLE_RANGE[keys.dtype]
    extent, column = keys.shape[-1], (*keys.shape[:-1], 1)
    positions = arange(extent)

    def step(last: list[Tensor], _: list[Tensor], __: Tensor) -> tuple[list[Tensor], Tensor]:
        is_left = (keys < last[0]) | ((keys <= last[0]) & (positions > last[1]))
        key = where(is_left, keys, least).max(-1, keepdim=True)
        position = where(is_left & (keys >= key), positions, extent - 1).min(-1, keepdim=True)
        return [key, position], position.squeeze(-1)

    start = [full(column, most, keys.dtype), full(column, -1, DType.I64)]
    return scan(step, start, length=count).moveaxis(0, -1)


def _partitioned(keys: Array, wanted: Array) -> list[Array]:
    """As `_selected`. Of the keys that equal the last one taken, the first are taken."""
    count = wanted.item()
    last = np.partition(keys, -count)[..., -count, None]
    is_above, is_tied = keys > last, keys == last
    room = count - is_above.sum(-1, keepdims=True)
    if (is_tied.sum(-1, keepdims=True) > room).any():
        is_tied &= is_tied.cumsum(-1) <= room
    positions = np.flatnonzero(is_above | is_tied).reshape(*keys.shape[:-1], count) % keys.shape[-1]
    order = np.argsort(~np.take_along_axis(keys, positions, -1), kind="stable")
    return [np.take_along_axis(positions, order, -1)]
