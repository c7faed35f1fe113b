"""The operators that ONNX Runtime's optimiser writes into transformers. They have no schemas."""

from __future__ import annotations

from functools import partial

import numpy as np

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.onnx import table
from shapewright.importers.onnx.operators.activations import swish
from shapewright.importers.onnx.operators.attention import Attention, after, heads, merged, rotated
from shapewright.importers.onnx.operators.normalization import normalized, statistics
from shapewright.importers.onnx.operators.products import matmul
from shapewright.importers.values import (
    Value,
    broadcast,
    conform,
    equal,
    fixed,
    invalid,
    unsupported,
)
from shapewright.tensor import DType, Tensor, arange, stack, where

operator = partial(table.operator, domain="com.microsoft")


def _sum(x: Value, *others: Value | None) -> Tensor:
    first, *rest = broadcast(x, *filter(None, others))
    return sum((each.cast(first.dtype) for each in rest), first)


def _like(x: Value, *results: Tensor) -> tuple[Value, ...]:
    return tuple(Value.rounded(each, x.dtype) for each in results)


@operator("Gelu", "BiasGelu")
def gelu(x: Value, bias: Value | None = None) -> Value:
    return Value.rounded(tensor.gelu(_sum(x, bias)), x.dtype)


@operator("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return Value.rounded(tensor.gelu_tanh(_sum(x, bias)), x.dtype)


@operator("QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return Value.rounded(swish(x, alpha=alpha), x.dtype)


@operator("FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Value:
    def arranged(x: Value, has_rows_first: int, is_transposed: int) -> Value:
        if x.rank < 2:
            return x
        matrices = x.tensor.moveaxis(0, -2) if has_rows_first else x.tensor
        return Value(matrices.transpose(-2, -1) if is_transposed else matrices, x.dtype)

    product = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return Value.rounded(product if alpha == 1 else product * alpha, a.dtype)


def _skip_norm(
    x: Value, total: Tensor, gain: Value, shift: Value | None, epsilon: float, *, centred: bool
) -> tuple[Value, ...]:
    result = normalized(Value(total), gain, shift, -1, epsilon, centred=centred)
    mean, factor = statistics(Value(total), -1, epsilon, centred=centred)
    moments = (Value(each, np.float32) for each in (mean if centred else mean * 0, factor))
    return *_like(x, result), *moments, *_like(x, total)


@operator("SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    return _skip_norm(x, _sum(x, bias, skip), gain, shift, epsilon, centred=True)


@operator("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Value, skip: Value, gain: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    return _skip_norm(x, _sum(x, bias, skip), gain, None, epsilon, centred=False)


@operator("EmbedLayerNormalization")
def embed_layer_normalization(
    tokens: Value,
    segments: Value | None = None,
    words: Value | None = None,
    places: Value | None = None,
    of_segments: Value | None = None,
    gain: Value | None = None,
    shift: Value | None = None,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, ...]:
    if not (words and places and gain) or (segments is None) != (of_segments is None):
        raise invalid("it lacks a table or its gain")
    batch, length = tokens.tensor.shape
    rows = places.tensor.gather(positions.tensor if positions else arange(length))
    kinds = Value(of_segments.tensor.gather(segments.tensor)) if segments and of_segments else None
    total = _sum(Value(words.tensor.gather(tokens.tensor)), Value(rows), kinds)
    result = normalized(Value(total), gain, shift, -1, epsilon, centred=True)
    counted = tensor.equal(mask.tensor, tensor.scalar(1, mask.tensor.dtype)) if mask else None
    lengths = tensor.full([batch], 0) if counted is None else counted.cast(DType.I32).sum(1)
    return *_like(words, result), Value(lengths, np.int32), *_like(words, total)


def _attended(
    layer: Attention,
    new_keys: Size,
    padding: Value | None,
    bias: Value | None,
    penalty: float,
    unidirectional: int,
) -> Tensor:
    """Padding only lowers a score by `penalty`, so a query with no other key still attends."""
    if padding:
        layer = layer.adding(where(_is_real(padding, layer), 0.0, penalty))
    if bias:
        layer = layer.adding(bias.tensor)
    queries, past = layer.q.shape[2], layer.keys - new_keys
    if not unidirectional or equal(queries, 1):
        return merged(layer.result())
    if equal(queries, new_keys):
        return merged(layer.within(past, -1, 0).result())
    rows = arange(queries)[:, None]  # ONNX Runtime hides no key from the last query.
    is_seen = (arange(layer.keys) <= rows + past) | (rows >= queries - 1)
    return merged(layer.allowing(is_seen).result())


def _is_real(padding: Value, layer: Attention) -> Tensor:
    """From a flag for each key or pair, or from each sequence's end and perhaps then its start."""
    given, batch = padding.tensor.cast(DType.I64), layer.q.shape[0]
    if padding.rank in (2, 3):
        return (given[:, None, None] if padding.rank == 2 else given[:, None]) > 0
    count = 1 if equal(padding.shape[0], batch) else 2
    if padding.rank != 1 or not equal(padding.shape[0], count * batch):
        raise unsupported(f"a mask of the shape {padding}")
    ends, keys = given.reshape(count, batch, 1, 1, 1), arange(layer.keys)
    return keys < ends[0] if count == 1 else (keys < ends[0]) & (keys >= ends[1])


_SHARED_BUFFER = "one buffer for past and present"


@operator("Attention", limits=f"do_rotary; {_SHARED_BUFFER}")
def attention(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    padding: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
    scale: float = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Value | None, ...]:
    if do_rotary or past_present_share_buffer:
        raise unsupported("do_rotary" if do_rotary else _SHARED_BUFFER)
    widths = qkv_hidden_sizes or (fixed(weight.shape[1]) // 3,) * 3
    projected = conform(_sum(Value(matmul(x, weight)), bias), [None, None, sum(widths)])
    q, k, v = (heads(each, num_heads) for each in projected.split(widths, 2))
    keys, values = (after(past.tensor[n] if past else None, each) for n, each in enumerate((k, v)))
    layer = Attention.of(q, keys, values, scale or None)
    result = _attended(
        layer, k.shape[2], padding, attention_bias, mask_filter_value, unidirectional
    )
    return _like(x, result, *([stack([keys, values])] if keys.shape == values.shape else []))


@operator("MultiHeadAttention", limits=f"packed operands; {_SHARED_BUFFER}")
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    padding: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
    scale: float = 0,
) -> tuple[Value, ...]:
    if not (k and v):
        raise unsupported("packing queries, keys or values together")
    parts = [each.tensor for each in (q, k, v)]
    if bias:  # Keys and values that have heads already are from a cache, and have had theirs.
        width = fixed(q.shape[2])
        shifts = bias.tensor.split([width, width, fixed(bias.shape[0]) - 2 * width], 0)
        pairs = zip(parts, shifts, strict=True)
        parts = [_sum(Value(x), Value(shift)) if x.rank == 3 else x for x, shift in pairs]
    queries, new_keys, new_values = (heads(each, num_heads) for each in parts)
    keys = after(past_key.tensor if past_key else None, new_keys)
    values = after(past_value.tensor if past_value else None, new_values)
    layer, count = Attention.of(queries, keys, values, scale or None), new_keys.shape[2]
    result = _attended(layer, count, padding, attention_bias, mask_filter_value, unidirectional)
    return _like(q, result, keys, values)


@operator("RotaryEmbedding", limits="packed batches; a scale")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Value:
    """A single position is that of the first token."""
    if is_packed_batching or scale != 1:
        raise unsupported("a packed batch" if is_packed_batching else "a scale")
    width = 2 * fixed(cos.shape[1])
    split = heads(x.tensor, num_heads or fixed(x.shape[-1]) // width)
    places = positions.tensor
    if positions.rank < 2:
        places = conform(places.reshape(1, -1), [1, 1]) + arange(split.shape[2], places.dtype)
    tables = [cos.tensor, sin.tensor]
    if 2 <= rotary_embedding_dim < width and equal(split.shape[3], width):
        # ONNX Runtime takes a cache as wide as a head, but reads it as rows of the rotated pairs.
        pairs = rotary_embedding_dim // 2
        tables = [t.flatten().slice(0, 0, t.shape[0] * pairs).reshape(-1, pairs) for t in tables]
    angles = [each.gather(places) for each in tables]
    result = rotated(split, angles[0], angles[1], rotary_embedding_dim, interleaved)
    return Value.rounded(merged(result) if x.rank == 3 else result, x.dtype)
