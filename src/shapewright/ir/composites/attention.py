"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

from shapewright.ir.composites import activations
from shapewright.ir.composites.attention_gradient import attention_vjp
from shapewright.ir.composites.attention_scores import Scores, check_scores, check_values, grouped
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
    check_scores(q, k, causal=causal, window=window, softcap=softcap)
    check_values(k, v)
    options: dict[str, Any] = {"causal": causal, "window": window, "softcap": softcap}
    return attend(q, k, v, bias, mask, scale=scale, dropout=dropout, **options)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    dropout: float,
    key: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """The decomposition of `attention`. `key` is as for `dropout`."""
    scores = Scores.of(q, k, bias, mask, **options)
    weights, factor = scores.unnormalised
    if dropout:
        weights = activations.dropout(weights, key, p=dropout)
    # The factor comes last, where there are fewest elements to scale.
    return ((weights @ grouped(v, k.shape[1])) * factor).flatten(1, 2)
