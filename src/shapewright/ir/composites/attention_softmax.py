"""The softmax of attention, whole or online, with the statistics that its gradient needs."""

from __future__ import annotations

from typing import Any

from shapewright import dims
from shapewright.ir.composites import activations
from shapewright.ir.composites.attention_scores import Scores, check_scores, check_values, grouped
from shapewright.ir.composites.attention_tiles import attend_in_tiles, unbroadcast
from shapewright.ir.composites.declaration import composite
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Tensor

MOST_WHOLE_KEYS = 1024
"""Up to here a band holds whole rows of scores in cache, and needs no rescaling."""
FEWEST_QUERIES = 128
"""Fewer would not repay copying the keys and values."""


def _online(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    key: Tensor | None,
    *,
    dropout: float,
    **options: Any,
) -> tuple[Tensor, ...] | None:
    queries, keys = dims.typical(q.shape[2]), dims.typical(k.shape[2])
    if queries < FEWEST_QUERIES or keys <= MOST_WHOLE_KEYS or q.dtype is not DType.F32:
        return None
    scores = Scores.of(q, k, bias, mask, **options)
    if _is_computed_for_pairs(scores.bias):
        return None
    result, greatest, factor = attend_in_tiles(scores, grouped(v, k.shape[1]), key, dropout)
    return result.flatten(1, 2), greatest, factor


def _is_computed_for_pairs(bias: Tensor | None) -> bool:
    """Tiles would read such a bias from memory, where a band computes it as it goes."""
    if bias is None or 1 in unbroadcast(bias).shape[-2:]:
        return False
    node = bias.node
    while node.op in (Op.RESHAPE, Op.PERMUTE, Op.EXPAND):
        node = node.operands[0]
    return node.op not in (Op.INPUT, Op.WEIGHT)


@composite(reassociated=_online)
def attention_with_statistics(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    key: Tensor | None = None,
    *,
    scale: float,
    causal: bool = False,
    window: int = 0,
    softcap: float = 0.0,
    dropout: float = 0.0,
) -> tuple[Tensor, ...]:
    """`attention`, then each query's greatest score and the factor that normalises its weights.

    Those two are `grouped`. `key` is as for `dropout`.
    """
    check_scores(q, k, causal=causal, window=window, softcap=softcap)
    check_values(k, v)
    scores = Scores.of(q, k, bias, mask, scale=scale, causal=causal, window=window, softcap=softcap)
    weights, factor = scores.unnormalised
    if dropout:
        weights = activations.dropout(weights, key, p=dropout)
    # The factor comes last, where there are fewest elements to scale.
    return ((weights @ grouped(v, k.shape[1])) * factor).flatten(1, 2), scores.greatest, factor
