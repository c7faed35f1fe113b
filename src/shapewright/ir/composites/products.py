"""Matrix products."""

from __future__ import annotations

from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.tensor import Tensor, contract


@composite(torch="{a} @ {b}")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`[..., N, K]` times `[..., K, M]`. The leading axes broadcast."""
    require(
        a.rank >= 2 and b.rank >= 2 and a.shape[-1] == b.shape[-2], f"can't multiply {a} by {b}"
    )
    rank = max(a.rank, b.rank)
    rows = a.reshape(*(1,) * (rank - a.rank), *a.shape, 1)
    columns = b.reshape(*(1,) * (rank - b.rank), *b.shape).unsqueeze(-3)
    return contract(rows, columns, [-2])


@composite(torch="F.linear({x}, {weight}, {bias})")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x` `[..., in]` times the transpose of `weight` `[out, in]`, plus `bias`."""
    require(
        x.rank and weight.rank == 2 and weight.shape[1] == x.shape[-1],
        f"the weight {weight} does not fit {x}",
    )
    require(
        bias is None or bias.shape == weight.shape[:1], f"the bias {bias} does not fit {weight}"
    )
    product = contract(x.unsqueeze(-2), weight.reshape(*(1,) * (x.rank - 1), *weight.shape), [-1])
    return product if bias is None else product + bias
