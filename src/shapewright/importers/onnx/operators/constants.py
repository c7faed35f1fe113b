"""Operators that make a tensor from nothing but numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapewright import dims
from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, at_most, fixed, invalid
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import Op
from shapewright.tensor import DType, Tensor, arange, equal, floor, maximum

_EXACT_IN_FLOAT32 = 2**24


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
    whole = [found for each in (start, limit, delta) if (found := _as_integer(each))]
    if len(whole) < 3:
        span = (last - first).cast(DType.F64) / step.cast(DType.F64)
        (count,) = Value(maximum(-floor(-span), 0.0).cast(DType.I64)).sizes()
    else:
        (begin,), (end,), stride = whole[0].sizes(), whole[1].sizes(), fixed(whole[2].sizes()[0])
        if not stride:
            raise invalid("its step is 0")
        count = dims.ceil_div(end - begin if stride > 0 else begin - end, abs(stride))
    if not at_most(1, count):
        return Value.empty([0], start.dtype)
    return Value.rounded(arange(count, first.dtype) * step + first, start.dtype)


def _as_integer(x: Value) -> Value | None:
    """Exporters count in floats, up to a size that they have cast to one."""
    if x.tensor.dtype.is_integer:
        return x
    if (known := x.constant()) is not None:
        is_whole = float(known.item()).is_integer() and abs(known.item()) <= _EXACT_IN_FLOAT32
        return Value.of(known.item(), np.int64) if is_whole else None
    node = x.tensor.reshape().node
    if node.op is Op.CAST and node.operands[0].dtype.is_integer:
        source = Value(Tensor(node.operands[0]))
        (size,) = source.sizes()
        return source if at_most(0, size) and at_most(size, _EXACT_IN_FLOAT32) else None
    return None
