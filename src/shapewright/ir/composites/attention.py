"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from shapewright.dims import Size, bounds
from shapewright.ir.composites import activations
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, where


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
        allowed = _allowed(mask, queries, keys, keys - queries, causal, window)
        plain = {**options, "causal": False, "window": 0}
        if bias is None or allowed is None:
            return attention(q, k, v, bias, allowed, **plain)
        return attention(q, k, v, where(allowed, bias, -math.inf), **plain)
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
    return f"F.scaled_dot_product_attention({fields})"


@composite(torch=_attention_in_torch)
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
    require(
        q.rank == k.rank == v.rank == 4 and q.shape[0] == k.shape[0] and k.shape[:3] == v.shape[:3],
        f"the queries {q}, keys {k} and values {v} do not fit",
    )
    first = k.shape[2] - q.shape[2]
    require(window >= 0 and softcap >= 0, "window and softcap can't be negative")
    require(not (causal or window) or bounds(first)[1] >= 0, "there are more queries than keys")
    options: dict[str, Any] = {"causal": causal, "window": window, "softcap": softcap}
    return attend(q, k, v, bias, mask, first, scale=scale, dropout=dropout, **options)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    first_position: Tensor | Size,
    *,
    scale: float,
    causal: bool = False,
    window: int = 0,
    softcap: float = 0.0,
    dropout: float = 0.0,
) -> Tensor:
    """`attention` for a block of queries, the first of which is at that position among the keys.

    `bias` and `mask` hold only the rows of this block.
    """
    scores = _by_group(q * scale, k.transpose(2, 3))
    if softcap:
        scores = (scores / softcap).tanh() * softcap
    if bias is not None:
        scores = scores + bias.expand(scores.shape)
    allowed = _allowed(mask, q.shape[2], k.shape[2], first_position, causal, window)
    sees_any = None
    if allowed is not None:
        if mask is not None:
            # A row with no key takes them all, so that neither it nor its gradient is NaN.
            sees_any = allowed.cast(DType.I32).max(-1, keepdim=True) > 0
            allowed = allowed | ~sees_any
        scores = where(allowed.expand(scores.shape), scores, -math.inf)
    weights = activations.softmax(scores, axis=-1)
    result = _by_group(activations.dropout(weights, p=dropout) if dropout else weights, v)
    return result if sees_any is None else where(sees_any, result, 0)


def _by_group(per_query_head: Tensor, per_key_head: Tensor) -> Tensor:
    groups = per_key_head.shape[1]
    if groups == per_query_head.shape[1]:
        return per_query_head @ per_key_head
    return (per_query_head.unflatten(1, (groups, -1)) @ per_key_head.unsqueeze(2)).flatten(1, 2)


def _allowed(
    mask: Tensor | None, queries: Size, keys: Size, first: Tensor | Size, causal: bool, window: int
) -> Tensor | None:
    """Which keys each query may see, or None for all."""
    positions = arange(queries) if first == 0 else arange(queries) + first
    behind = positions.unsqueeze(1) - arange(keys)
    conditions = [] if mask is None else [mask]
    if causal or window:
        conditions.append(behind > (-1 if causal else -window))
    if window:
        conditions.append(behind < window)
    allowed = None
    for condition in conditions:
        allowed = condition if allowed is None else allowed & condition
    return allowed
