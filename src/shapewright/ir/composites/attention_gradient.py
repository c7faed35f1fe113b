"""The gradient of attention. For long sequences it recomputes the weights block by block."""

from __future__ import annotations

from typing import Any

from shapewright.dims import Size, ceil_div
from shapewright.ir.composites.attention_scores import (
    Scores,
    block,
    check_scores,
    check_values,
    grouped,
)
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.tensor import Tensor, arange, full, scan, scan_with_carries, where

# Blocks take six matrix products instead of four, so they are used only where keeping each head's
# weights from the forward pass would take over a megabyte.
MOST_KEPT_WEIGHTS = 512 * 512
BLOCK = 64

_Step = tuple[list[Tensor], list[Tensor]]


def attention_vjp(
    g: Tensor, result: Tensor, *operands: Tensor | None, dropout: float, **options: Any
) -> list[Tensor | None] | None:
    """The gradient rule of `attention`."""
    if dropout:
        return None  # Only the decomposition knows which weights were dropped.
    q, k, v, bias, mask = operands
    assert q is not None and k is not None and v is not None
    # The softmax's gradient needs the sum over the keys of each weight times its gradient.
    mean = (g * result).sum(-1, keepdim=True)
    found = attention_gradient(g, mean, q, k, v, bias, mask, **options)
    return [*found, None, None][: len(operands)]


@composite()
def attention_gradient(
    g: Tensor,
    mean: Tensor,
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
) -> tuple[Tensor, ...]:
    """The cotangents of `q`, `k`, `v` and any `bias` of `attention`, from the result's, `g`.

    `mean` is the sum over each head's features of `g` times the result.
    """
    check_scores(q, k, causal=causal, window=window, softcap=softcap)
    check_values(k, v)
    require(
        g.shape == (*q.shape[:3], v.shape[3]) and mean.shape == (*q.shape[:3], 1),
        f"the gradient {g} and its mean {mean} do not fit the queries {q} and values {v}",
    )
    options: dict[str, Any] = {
        "scale": scale,
        "causal": causal,
        "window": window,
        "softcap": softcap,
    }
    scores, groups, keys = Scores.of(q, k, bias, mask, **options), k.shape[1], k.shape[2]
    g, mean, v = (grouped(each, groups) for each in (g, mean, v))
    # The weights are made of the forward pass's own nodes, so that they are computed once.
    unnormalised, factor = scores.unnormalised
    of_q, of_k, of_v, of_scores = _cotangents(scores, unnormalised * factor, g, mean, v)
    of_bias = []
    if bias is not None and scores.bias is not None:
        broadcast = [axis for axis, size in enumerate(scores.bias.shape) if size == 1]
        of_bias.append(of_scores.sum(broadcast, keepdim=True).reshape(bias.shape))
    pairs = q.shape[2] * keys
    if not isinstance(pairs, int) or pairs <= MOST_KEPT_WEIGHTS:
        return of_q.flatten(1, 2), of_k.flatten(1, 2), of_v.flatten(1, 2), *of_bias

    total = grouped(attention_log_total(q, k, bias, mask, **options), groups)

    def of_keys(sums: list[Tensor], _: list[Tensor], number: Tensor) -> _Step:
        start = number * BLOCK
        part = scores.of_keys(start, BLOCK)
        weights = (part.unmasked - total).exp()
        if (allowed := part.allowed) is not None:
            weights = where(allowed, weights, 0)
        if keys % BLOCK != 0:  # The weight of a key past the end may overflow.
            weights = where(arange(BLOCK) + start < keys, weights, 0)
        of_q, of_k, of_v, _of_scores = _cotangents(
            part, weights, g, mean, block(v, -2, start, BLOCK)
        )
        return [sums[0] + of_q], [of_k, of_v]

    zeros = full(scores.q.shape, 0, q.dtype)
    (of_q,), blocks = scan_with_carries(of_keys, [zeros], length=ceil_div(keys, BLOCK))
    return of_q.flatten(1, 2), *(_joined(each, keys) for each in blocks), *of_bias


@composite()
def attention_log_total(
    q: Tensor,
    k: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    scale: float,
    causal: bool = False,
    window: int = 0,
    softcap: float = 0.0,
) -> Tensor:
    """For each query of `attention`, the logarithm of what its softmax divides by."""
    check_scores(q, k, causal=causal, window=window, softcap=softcap)
    scores = Scores.of(q, k, bias, mask, scale=scale, causal=causal, window=window, softcap=softcap)

    def of_queries(_: list[Tensor], __: list[Tensor], number: Tensor) -> _Step:
        rows = scores.of_queries(number * BLOCK, BLOCK).masked
        greatest = rows.max(-1, keepdim=True)
        return [], [greatest + (rows - greatest).exp().sum(-1, keepdim=True).log()]

    (blocks,) = scan(of_queries, [], length=ceil_div(q.shape[2], BLOCK))
    return _joined(blocks, q.shape[2])


def _joined(blocks: Tensor, length: Size) -> Tensor:
    """The stacked, grouped blocks of `BLOCK` rows that cover `length`, as `[B, H, length, n]`."""
    return blocks.flatten(2, 3).moveaxis(0, 2).flatten(2, 3).slice(2, 0, length)


def _cotangents(
    scores: Scores, weights: Tensor, g: Tensor, mean: Tensor, v: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Those of the queries, keys, values and scores, all grouped."""
    of_scores = weights * (g @ v.transpose(-2, -1) - mean)
    of_products = of_scores * (1 - scores.squashed**2) if scores.softcap else of_scores
    of_q = (of_products @ scores.k) * scores.scale
    of_k = _over_queries(of_products, scores.q) * scores.scale
    return of_q, of_k, _over_queries(weights, g), of_scores


def _over_queries(pairs: Tensor, rows: Tensor) -> Tensor:
    """For each key, the sum of its `pairs` times the `rows` of all queries that share its head."""
    return (pairs.flatten(2, 3).transpose(2, 3) @ rows.flatten(2, 3)).unsqueeze(2)
