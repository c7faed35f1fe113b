"""Operators that make a tensor from nothing but numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapewright import dims
from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, at_most, fixed, invalid
from shapewright.ir.arrays import Array
from shapewright.tensor import DType, arange, equal, floor, maximum


@operator("Constant")
def constant(**attributes: Any) -> Value:
    if len(attributes) != 1:
        raise invalid("it must have exactly one attribute")
    ((name, value),) = attributes.items()
    dtypes = {"value_float": np.float32, "value_int": np.int64}
    return Value.of(value, dtypes.get(name.removesuffix("s")))


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    return Value.full(shape.sizes(), Value.of(np.float32(0) if value is None else value))


@operator("EyeLike", exact=True)
def eye_like(x: Value, *, k: int, dtype: int | None = None) -> Value:
    rows, columns = x.tensor.shape
    ones = equal(arange(rows).unsqueeze(1) + k, arange(columns))
    return Value(ones, x.dtype if dtype is None else dtype_of(dtype))


@operator("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, last, step = (each.tensor.reshape() for each in (start, limit, delta))
    if first.dtype.is_float:
        span = (last.cast(DType.F64) - first.cast(DType.F64)) / step.cast(DType.F64)
        (count,) = Value(maximum(-floor(-span), 0.0).cast(DType.I64)).sizes()
    else:
        (begin,), (end,), stride = start.sizes(), limit.sizes(), fixed(delta.sizes()[0])
        if not stride:
            raise invalid("its step is 0")
        count = dims.ceil_div(end - begin if stride > 0 else begin - end, abs(stride))
    if not at_most(1, count):
        return Value.empty([0], start.dtype)
    return Value.rounded(arange(count, first.dtype) * step + first, start.dtype)
