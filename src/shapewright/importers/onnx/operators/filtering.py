"""Operators whose results' sizes depend on data. NumPy finds the positions between segments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shapewright import dims
from shapewright.importers import host
from shapewright.importers.onnx.operators.indexing import gather
from shapewright.importers.onnx.operators.shapes import reshaped
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, conform, invalid, on_host
from shapewright.ir.arrays import Array
from shapewright.tensor import stack


def _found(name: str, function: Callable[[Array], Sequence[Array]], x: Value) -> list[Value]:
    known = x.constant()
    return on_host(name, function, [x]) if known is None else list(map(Value.of, function(known)))


def _flattened(x: Value) -> Value:
    return reshaped(x, [dims.product(x.shape)])


@operator("NonZero", exact=True)
def nonzero(x: Value) -> Value:
    (offsets,) = _found("nonzero", host.nonzero_offsets, x)
    if offsets.is_empty or not x.rank:
        return Value.empty([x.rank, *offsets.shape], np.int64)
    strides = [dims.product(x.shape[axis + 1 :]) for axis in range(x.rank)]
    return Value(stack([offsets.tensor // s % n for s, n in zip(strides, x.shape, strict=True)]))


@operator("Compress", exact=True)
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if condition.rank != 1:
        raise invalid(f"its condition must be a vector, not {condition}")
    x, axis = (_flattened(x), 0) if axis is None else (x, x.axis(axis))
    (kept,) = _found("nonzero", host.nonzero_offsets, condition)
    return Value(gather(x, kept, axis=axis), x.dtype)


@operator("Unique", exact=True)
def unique(x: Value, *, sorted: int, axis: int | None = None) -> list[Value]:
    x, axis = (_flattened(x), 0) if axis is None else (x, x.axis(axis))
    find = partial(host.distinct, axis=axis, is_sorted=bool(sorted))
    firsts, inverse, counts = _found(f"unique {axis} {sorted}", find, x)
    return [
        Value(gather(x, firsts, axis=axis), x.dtype),
        firsts,
        Value(conform(inverse.tensor, [x.shape[axis]])),
        Value(conform(counts.tensor, firsts.shape)),
    ]
