"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

from shapewright.ir.composites.attention_gradient import attention_vjp, dropped_attention_vjp
from shapewright.ir.composites.attention_softmax import attention_with_statistics
from shapewright.ir.composites.declaration import composite
from shapewright.ir.tensor import Tensor


@composite(gradient=attention_vjp)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    scale: float,
    causal: bool = False,
    window: int = 0,
    softcap: float = 0.0,
    dropout: float = 0.0,
) -> Tensor:
    """Weigh `v` `[B, G, S, m]` by how `q` `[B, H, T, h]` matches `k` `[B, G, S, h]`.

    Each key head serves `H / G` adjacent query heads. `bias` and `mask` broadcast to
    `[B, H, T, S]`, and a query that the mask allows no key gives 0. For `causal` and `window`, the
    queries are the last T of the S positions.
    """
    options: dict[str, Any] = {"causal": causal, "window": window, "softcap": softcap}
    operands = q, k, v, bias, mask
    return attention_with_statistics(*operands, scale=scale, dropout=dropout, **options)[0]


@composite(gradient=dropped_attention_vjp)
def dropped_attention(
    key: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    scale: float,
    causal: bool = False,
    window: int = 0,
    softcap: float = 0.0,
    dropout: float = 0.0,
) -> Tensor:
    """`attention` in training. `key` is as for `dropout`."""
    options: dict[str, Any] = {"causal": causal, "window": window, "softcap": softcap}
    operands = q, k, v, bias, mask, key
    return attention_with_statistics(*operands, scale=scale, dropout=dropout, **options)[0]
