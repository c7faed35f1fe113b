"""Matrix products."""

from __future__ import annotations

from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, broadcast, conform, invalid
from shapewright.tensor import Tensor


@operator("MatMul", uint64=True)
def matmul(a: Value, b: Value) -> Tensor:
    if not (a.rank and b.rank):
        raise invalid(f"can't multiply {a} by {b}")
    left = a.tensor.unsqueeze(0) if a.rank == 1 else a.tensor
    right = b.tensor.unsqueeze(1) if b.rank == 1 else b.tensor
    left, right = broadcast(left, right, but_last=2)
    product = left @ conform(right, [*right.shape[:-2], left.shape[-1], None])
    product = product.squeeze(-2) if a.rank == 1 else product
    return product.squeeze(-1) if b.rank == 1 else product
