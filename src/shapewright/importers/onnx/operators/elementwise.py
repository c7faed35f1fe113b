"""Arithmetic and activations, element by element."""

from __future__ import annotations

from shapewright import tensor
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, broadcast
from shapewright.tensor import Tensor


@operator("Add", uint64=True)
def add(a: Value, b: Value) -> Tensor:
    left, right = broadcast(a, b)
    return left + right


@operator("Relu")
def relu(x: Value) -> Tensor:
    return tensor.relu(x.tensor) if x.tensor.dtype.is_float else tensor.maximum(x.tensor, 0)
