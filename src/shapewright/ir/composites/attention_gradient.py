"""The gradient of attention. For long sequences it recomputes the weights tile by tile."""

from __future__ import annotations

from typing import Any

from shapewright.dims import bounds
from shapewright.ir.composites.activations import dropout_factors
from shapewright.ir.composites.attention_scores import Scores, check_scores, check_values, grouped
from shapewright.ir.composites.attention_softmax import attention_with_statistics
from shapewright.ir.composites.attention_tiles import cotangents_in_tiles
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.randomness import random_mask
from shapewright.ir.tensor import Tensor

# Tiles take five matrix products instead of four, so they are used only where keeping each head's
# weights from the forward pass could take over a megabyte.
MOST_KEPT_WEIGHTS = 512 * 512


def attention_vjp(
    g: Tensor, result: Tensor, *operands: Tensor | None, **options: Any
) -> list[Tensor | None] | None:
    """The gradient rule of `attention`."""
    if options["dropout"]:
        return None  # Without a key, only the decomposition knows which weights were dropped.
    return dropped_attention_vjp(g, result, None, *operands, **options)[1:]


def dropped_attention_vjp(
    g: Tensor, result: Tensor, *operands: Tensor | None, **options: Any
) -> list[Tensor | None]:
    """The gradient rule of `dropped_attention`."""
    key, q, k, v, bias, mask = operands
    assert q is not None and k is not None and v is not None
    # The softmax's gradient needs the sum over the keys of each weight times its gradient.
    mean = (g * result).sum(-1, keepdim=True)
    found = attention_gradient(g, mean, q, k, v, bias, mask, key, **options)
    return [None, *found, None, None][: len(operands)]


@composite()
def attention_gradient(
    g: Tensor,
    mean: Tensor,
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
    """The cotangents of `q`, `k`, `v` and any `bias` of `attention`, from the result's, `g`.

    `mean` is the sum over each head's features of `g` times the result. `key` is as for `dropout`.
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
    scores, groups, operands = Scores.of(q, k, bias, mask, **options), k.shape[1], (q, k, v)
    g, mean, v = (grouped(each, groups) for each in (g, mean, v))
    # The weights are made of the forward pass's own nodes, so that they are computed once.
    weights, factor = scores.unnormalised
    kept = None
    if key is not None and dropout:
        kept = dropout_factors(random_mask(key, weights.shape, 1 - dropout), q.dtype, dropout)
    of_scores, of_products, used = scores.pull_back(weights * factor, kept, g, mean, v)
    if bounds(q.shape[2] * k.shape[2])[1] <= MOST_KEPT_WEIGHTS:
        of_q = (of_products @ scores.k) * scale
        found = of_q, _over_queries(of_products, scores.q) * scale, _over_queries(used, g)
    else:
        forward = attention_with_statistics(*operands, bias, mask, key, dropout=dropout, **options)
        _, greatest, factor = forward
        found = cotangents_in_tiles(
            scores, v, key, dropout, g=g * factor, mean=mean * factor, greatest=greatest
        )
    cotangents = tuple(each.flatten(1, 2) for each in found)
    if bias is None or scores.bias is None:
        return cotangents
    broadcast = [axis for axis, size in enumerate(scores.bias.shape) if size == 1]
    return *cotangents, of_scores.sum(broadcast, keepdim=True).reshape(bias.shape)


def _over_queries(pairs: Tensor, rows: Tensor) -> Tensor:
    """For each key, the sum of its `pairs` times the `rows` of all queries that share its head."""
    return (pairs.flatten(2, 3).transpose(2, 3) @ rows.flatten(2, 3)).unsqueeze(2)
