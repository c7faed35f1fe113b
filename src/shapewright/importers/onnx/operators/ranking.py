"""Operators that find the greatest or least elements."""

from __future__ import annotations

import numpy as np

from shapewright import tensor
from shapewright.importers import host
from shapewright.importers.onnx.operators.logic import ordered
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.reductions import greatest_positions, integer_keys
from shapewright.importers.values import Value, at_most, conform, described, invalid, on_host
from shapewright.ir.tensor.core import reversed_order
from shapewright.tensor import Tensor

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
    keys = integer_keys(ordered(x)).moveaxis(axis, -1)
    keys = keys if largest else reversed_order(keys)
    if at_most(count, MAX_SELECTED):
        positions = greatest_positions(keys, count)
    else:
        operands = [Value(keys), Value.of_sizes([count])]
        (found,) = on_host("greatest keys", host.greatest, operands, [np.int64])
        positions = conform(found.tensor, [*keys.shape[:-1], count])
    positions = positions.moveaxis(-1, axis)
    return Value(tensor.take_along(x.tensor, positions, axis=axis), x.dtype), Value(positions)
