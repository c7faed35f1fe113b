"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from shapewright.ir.composites import activations
from shapewright.ir.composites.attention_gradient import attention_vjp
from shapewright.ir.composites.attention_scores import Scores, check_scores, check_values, grouped
from shapewright.ir.composites.declaration import composite
from shapewright.ir.tensor import Tensor, where


def _attention_in_torch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    **options: Any,
) -> str | Tensor | None:
    if options["softcap"]:
        return None
    causal, window, queries, keys = options["causal"], options["window"], q.shape[2], k.shape[2]
    restrictions = causal + (bias is not None) + (mask is not None)
    if window or restrictions > 1 or (causal and queries != keys):
        # The fused call takes one restriction only, so merge them.
        scores = Scores(q, k, None, mask, keys - queries, 1, causal, window, 0)
        allowed, sees_any = scores.allowed, scores.sees_any
        plain = {**options, "causal": False, "window": 0}
        if bias is None or allowed is None:
            return attention(q, k, v, bias, allowed, **plain)
        result = attention(q, k, v, where(allowed, bias, -math.inf), **plain)
        return result if sees_any is None else where(sees_any, result, 0)
    restriction = bias if mask is None else mask
    if restriction is not None and restriction.rank < 4:
        widened = restriction.reshape(*(1,) * (4 - restriction.rank), *restriction.shape)
        return attention(q, k, v, *((widened,) if mask is None else (None, widened)), **options)
    fields = "{q}, {k}, {v}, " + ("{bias}" if mask is None else "{mask}")
    if options["dropout"]:
        fields += ", dropout_p={dropout} if self.training else 0.0"
    fields += ", is_causal={causal}, scale={scale}"
    if q.shape[1] != k.shape[1]:
        fields += ", enable_gqa=True"
    call = f"F.scaled_dot_product_attention({fields})"
    # What a query with no key gives differs between PyTorch's kernels and its exporters.
    return call if mask is None else call + ".masked_fill(~{mask}.any(-1, keepdim=True), 0.0)"


@composite(torch=_attention_in_torch, gradient=attention_vjp)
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
