"""Conversions between dtypes."""

from __future__ import annotations

from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value


@operator("Cast")
def cast(x: Value, *, to: int) -> Value:
    dtype = dtype_of(to)
    return x if dtype == x.dtype else Value.rounded(x.tensor, dtype)
