"""Scaled dot-product attention, and the fused layers that `torch.nn` runs for inference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapewright import dims, tensor
from shapewright.dims import Size
from shapewright.importers.aten.operands import by_its_rule, quotient, stretched
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.raising.attention import unrepeated, without_infinity
from shapewright.importers.raising.polynomials import unexpanded
from shapewright.importers.raising.triangles import triangle
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Value, conform, fixed, unsupported
from shapewright.ir.composites.attention import attention
from shapewright.tensor import DType, Tensor, arange, where


def _masks(
    mask: Tensor | None, is_causal: bool, shape: Sequence[Size]
) -> tuple[Tensor | None, Tensor | None, bool]:
    """The composite's bias, mask and `causal`, for scores of `shape`."""
    *_, queries, keys = shape
    bias = None
    if mask is not None:
        mask = Tensor(unexpanded(stretched(mask, shape).node))
        mask = mask.reshape(*[1] * (4 - mask.rank), *mask.shape)
        if mask.dtype.is_float:
            bias, mask = without_infinity(mask)
    if mask is not None and (found := triangle(mask.node, tracer().weights)) and found.below:
        is_square = mask.shape[2:] == (queries, keys)
        if found.above:
            mask = None
        elif (
            is_square
            and not is_causal
            and found.diagonal == keys - queries
            and dims.at_most(queries, keys)
        ):
            return bias, None, True
    if is_causal and queries != keys:  # PyTorch's queries are the first positions, not the last.
        allowed = arange(keys) <= arange(queries).unsqueeze(1)
        return bias, allowed if mask is None else mask & allowed, False
    return bias, mask, is_causal


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """The composite, for `[batch, heads, tokens, width]`."""
    k = conform(k, [q.shape[0], None, None, q.shape[3]])
    v = conform(v, [*k.shape[:3], None])
    bias, mask, is_causal = _masks(mask, is_causal, (*q.shape[:3], k.shape[2]))
    bias = None if bias is None else bias.cast(q.dtype)
    scale = 1 / math.sqrt(fixed(q.shape[3])) if scale is None else scale
    return attention(q, k, v, bias, mask, scale=scale, causal=is_causal)


def _shared(k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Each key and value head once, if the graph repeats them for groups of queries."""
    keys, values = unrepeated(k), unrepeated(v)
    if keys is None or values is None or keys.shape[1] != values.shape[1]:
        return k, v
    return keys, values


def _refuse_dropout(p: float) -> None:
    if p:
        raise unsupported("dropout")


@operator("scaled_dot_product_attention")
def scaled_dot_product_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    _refuse_dropout(dropout)
    if not q.rank == k.rank == v.rank <= 4:
        raise unsupported("operands of different ranks, or of over four axes")
    queries, keys, values = (x.tensor.reshape(*[1] * (4 - x.rank), *x.shape) for x in (q, k, v))
    result = _attention(
        queries, *_shared(keys, values), mask.tensor if mask else None, is_causal, scale
    )
    return result.reshape(result.shape[-q.rank :])


@operator("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Value | None,
    scale: float | None,
    node: Site,
) -> list[Tensor | None]:
    """The second result is for the backward operator, which gives each repeated head a gradient."""
    _refuse_dropout(dropout)
    mask = attn_mask.tensor if attn_mask else None
    if not node.wants(1):
        return [_attention(q.tensor, *_shared(k.tensor, v.tensor), mask, is_causal, scale), None]
    result = _attention(q.tensor, k.tensor, v.tensor, mask, is_causal, scale)
    keys = stretched(
        k.tensor.unsqueeze(2),
        [q.shape[0], k.shape[1], quotient(q.shape[1], k.shape[1]), k.shape[2], q.shape[3]],
    )
    scores = q.tensor @ keys.flatten(1, 2).transpose(2, 3) * result.node.attrs["scale"]
    scores = scores if mask is None else scores + stretched(mask, scores.shape).cast(scores.dtype)
    if is_causal:
        scores = where(arange(k.shape[2]) <= arange(q.shape[2]).unsqueeze(1), scores, -math.inf)
    greatest = scores.max(3)
    total = (scores - greatest.unsqueeze(3)).exp().sum(3).log() + greatest
    return [result, where(greatest <= -math.inf, 0, total)]


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    _result: Value,
    _log_total: Value,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Value | None,
    scale: float | None,
) -> list[Tensor | None]:
    _refuse_dropout(dropout)
    mask = attn_mask.tensor if attn_mask else None
    return by_its_rule(_attention(q.tensor, k.tensor, v.tensor, mask, is_causal, scale), g)[:3]


@operator("_native_multi_head_attention")
def multi_head_attention(
    q: Value,
    k: Value,
    v: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    barred: Value | None,
    _needs_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
    *,
    node: Site,
) -> list[Tensor | None]:
    """A mask of type 1 has a row for each sample. Whatever in a mask is not 0 bars a key."""
    parts = zip((q, k, v), in_weight.tensor.chunk(3, 0), in_bias.tensor.chunk(3, 0), strict=True)
    queries, keys, values = (
        tensor.linear(x.tensor, weight, bias).unflatten(2, (heads, -1)).transpose(1, 2)
        for x, weight, bias in parts
    )
    mask = None if barred is None else ~barred.tensor.cast(DType.BOOL)
    mask = mask[:, None, None] if mask is not None and mask_type == 1 else mask
    mixed = _attention(queries, keys, values, mask, False, None).transpose(1, 2).flatten(2)
    result = tensor.linear(mixed, out_weight.tensor, out_bias.tensor)
    if not node.wants(1):
        return [result, None]
    scores = queries @ keys.transpose(2, 3) / math.sqrt(width // heads)
    scores = scores if mask is None else where(stretched(mask, scores.shape), scores, -math.inf)
    weights = tensor.softmax(scores, axis=3)
    return [result, weights.mean(1) if averages_weights else weights]


@operator("_transformer_encoder_layer_fwd")
def encoder_layer(x: Value, *options: Any, node: Site) -> Tensor:
    attending, (uses_gelu, norms_first, eps) = options[:6], options[6:9]
    *weights, barred, mask_type = options[9:]
    pairs = [(weights[n].tensor, weights[n + 1].tensor) for n in range(0, len(weights), 2)]

    def attend(tokens: Tensor) -> Any:
        operands: list[Any] = [*[Value(tokens)] * 3, *attending, barred, False, False, mask_type]
        return multi_head_attention(*operands, node=node)[0]

    def feed_forward(tokens: Tensor) -> Tensor:
        hidden = tensor.linear(tokens, *pairs[2])
        return tensor.linear((tensor.gelu if uses_gelu else tensor.relu)(hidden), *pairs[3])

    result = x.tensor
    for branch, norm in zip((attend, feed_forward), pairs, strict=False):
        if norms_first:
            result += branch(tensor.layer_norm(result, *norm, eps=eps))
        else:
            result = tensor.layer_norm(result + branch(result), *norm, eps=eps)
    return result
