"""The gradient of attention. For long sequences it recomputes the weights block by block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shapewright.dims import Size
from shapewright.ir.composites.attention_scores import (
    Scores,
    block,
    check_scores,
    check_values,
    grouped,
)
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.tensor import Tensor, scan, where

# Blocks take nine matrix products instead of four, so they are used only where keeping each head's
# weights from the forward pass would take over a megabyte.
MOST_KEPT_WEIGHTS = 512 * 512
BLOCK = 64


def attention_shares(
    g: Tensor, result: Tensor, *operands: Tensor | None, dropout: float, **options: Any
) -> list[Tensor | None] | None:
    """The gradient rule of `attention`."""
    if dropout:
        return None  # Only the decomposition knows which weights were dropped.
    q, k, v, bias, mask = operands
    assert q is not None and k is not None and v is not None
    # The softmax's gradient needs the sum over the keys of each weight times its gradient.
    mean = (g * result).sum(-1, keepdim=True)

    def share(of: str) -> Tensor:
        return attention_gradient(g, mean, q, k, v, bias, mask, of=of, **options)

    return [share("q"), share("k"), share("v"), None if bias is None else share("bias"), None]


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
    of: str,
    scale: float,
    causal: bool = False,
    window: int = 0,
    softcap: float = 0.0,
) -> Tensor:
    """The gradient of the operand of `attention` that `of` names, given that of the result, `g`.

    `mean` is the sum over each head's features of `g` times the result.
    """
    require(of in ("q", "k", "v") or (of == "bias" and bias is not None), f"there is no {of}")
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
    scores, queries, keys = Scores.of(q, k, bias, mask, **options), q.shape[2], k.shape[2]
    g, mean, v = (grouped(each, k.shape[1]) for each in (g, mean, v))
    pairs = queries * keys
    if of == "bias" or not isinstance(pairs, int) or pairs <= MOST_KEPT_WEIGHTS:
        share = _share(of, scores, _weights(scores), g, mean, v)
        return (
            share.reshape(bias.shape) if of == "bias" and bias is not None else share.flatten(1, 2)
        )

    def of_queries(start: Tensor) -> Tensor:
        part = scores.of_queries(start, BLOCK)
        rows = block(g, -2, start, BLOCK), block(mean, -2, start, BLOCK)
        return _share(of, part, _weights(part), *rows, v)

    def of_keys(start: Tensor) -> Tensor:
        part = scores.of_keys(start, BLOCK)
        total = grouped(attention_log_total(q, k, bias, mask, **options), k.shape[1])
        weights = (part.unmasked - total).exp()
        if (allowed := part.allowed) is not None:
            weights = where(allowed, weights, 0)
        return _share(of, part, weights, g, mean, block(v, -2, start, BLOCK))

    return _by_blocks(of_queries, queries) if of == "q" else _by_blocks(of_keys, keys)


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

    def of_queries(start: Tensor) -> Tensor:
        rows = scores.of_queries(start, BLOCK).masked
        greatest = rows.max(-1, keepdim=True)
        return greatest + (rows - greatest).exp().sum(-1, keepdim=True).log()

    return _by_blocks(of_queries, q.shape[2])


def _by_blocks(rows_from: Callable[[Tensor], Tensor], length: Size) -> Tensor:
    """Join the grouped blocks of `BLOCK` rows that cover `length`, as `[B, H, length, n]`."""
    count = (length + BLOCK - 1) // BLOCK
    blocks = scan(lambda _, __, number: ([], rows_from(number * BLOCK)), [], length=count)
    return blocks.flatten(2, 3).moveaxis(0, 2).flatten(2, 3).slice(2, 0, length)


def _weights(scores: Scores) -> Tensor:
    """Made of the forward pass's own nodes, so that they are computed once."""
    weights, factor = scores.unnormalised
    return weights * factor


def _share(of: str, scores: Scores, weights: Tensor, g: Tensor, mean: Tensor, v: Tensor) -> Tensor:
    if of == "v":
        return _over_queries(weights, g)
    of_scores = weights * (g @ v.transpose(-2, -1) - mean)
    if of == "bias":
        assert scores.bias is not None
        return of_scores.sum([a for a, n in enumerate(scores.bias.shape) if n == 1], keepdim=True)
    if scores.softcap:
        of_scores *= 1 - scores.squashed**2
    product = of_scores @ scores.k if of == "q" else _over_queries(of_scores, scores.q)
    return product * scores.scale


def _over_queries(pairs: Tensor, rows: Tensor) -> Tensor:
    """For each key, the sum of its `pairs` times the `rows` of all queries that share its head."""
    return (pairs.flatten(2, 3).transpose(2, 3) @ rows.flatten(2, 3)).unsqueeze(2)
