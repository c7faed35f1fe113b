"""Matrix products."""

from __future__ import annotations

from shapewright import tensor
from shapewright.importers.aten.operands import converted, merged_axes, stretched
from shapewright.importers.aten.table import operator
from shapewright.importers.values import Value, conform
from shapewright.ir.nodes import Op
from shapewright.tensor import Tensor, contract


def _is_transposed(x: Tensor) -> bool:
    return x.node.op is Op.PERMUTE


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Of two matrices. `bias` is a vector."""
    b = conform(b, [a.shape[1], None])
    depth = max(merged_axes(a.transpose(0, 1)), merged_axes(b), key=len)
    if len(depth) > 1 and _is_transposed(a):  # A weight's gradient, summed over the batch.
        left, right = (each.unflatten(0, depth) for each in (a.transpose(0, 1), b))
        product = contract(left.unsqueeze(-1), right.unsqueeze(-2), range(len(depth)))
        return product if bias is None else product + bias
    rows = a.unflatten(0, merged_axes(a))
    if _is_transposed(b):
        return tensor.linear(rows, b.transpose(0, 1), bias).flatten(0, -2)
    return (rows @ b if bias is None else rows @ b + bias).flatten(0, -2)


@operator("mm")
def mm(a: Value, b: Value) -> Tensor:
    return _product(a.tensor, b.tensor)


@operator("bmm")
def bmm(a: Value, b: Value) -> Tensor:
    factors = a.tensor, conform(b.tensor, [a.shape[0], a.shape[2], None])
    orders = [
        (0, 2, 1) if _is_transposed(x) and x.node.attrs["order"][0] == 0 else (0, 1, 2)
        for x in factors
    ]
    stored = [x.permute(order) for x, order in zip(factors, orders, strict=True)]
    batch = max(map(merged_axes, stored), key=len)
    left, right = (
        x.unflatten(0, batch).transpose(-2, order[1] - 3)
        for x, order in zip(stored, orders, strict=True)
    )
    return (left @ right).flatten(0, -3)


@operator("addmm", "baddbmm")
def add_product(added: Value, a: Value, b: Value, *, beta: float, alpha: float) -> Tensor:
    if a.rank == 2 and beta == alpha == 1 and added.shape == b.shape[1:]:
        return _product(a.tensor, b.tensor, added.tensor)
    product = mm(a, b) if a.rank == 2 else bmm(a, b)
    product = product if alpha == 1 else product * converted(alpha, a.dtype)
    if beta == 0:  # A NaN in what is added has no effect.
        return product
    bias = added.tensor if beta == 1 else added.tensor * converted(beta, a.dtype)
    return product + stretched(bias, product.shape)


@operator("linear")
def linear(x: Value, weight: Value, bias: Value | None) -> Tensor:
    inputs = conform(x.tensor, [*x.shape[:-1], weight.shape[-1]])
    return tensor.linear(inputs, weight.tensor, bias.tensor if bias else None)
