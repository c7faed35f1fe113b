"""Attention and rotary positions. Heads are `[batch, heads, tokens, width]`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.raising.attention import without_infinity
from shapewright.importers.values import Value, at_most, conform, equal, fixed, invalid
from shapewright.ir.composites.attention_scores import Scores
from shapewright.tensor import DType, Tensor, arange, concat, stack


def heads(x: Tensor, count: int | None) -> Tensor:
    """From `[batch, tokens, heads * width]`, unless it has heads already."""
    if x.rank == 4:
        return conform(x, [None, fixed(x.shape[1]), None, fixed(x.shape[3])])
    if x.rank != 3 or not count or fixed(x.shape[2]) % count:
        raise invalid(f"{Value(x)} can't be cut into {count} heads")
    whole = conform(x, [None, None, fixed(x.shape[2])])
    return whole.unflatten(2, [count, -1]).transpose(1, 2)


def merged(x: Tensor) -> Tensor:
    """The inverse of `heads`."""
    return x.transpose(1, 2).flatten(2)


def after(past: Tensor | None, x: Tensor) -> Tensor:
    """Keys or values, joined to those of earlier tokens."""
    if past is None or Value(past).is_empty:
        return x
    return concat([conform(past, [*x.shape[:2], None, x.shape[3]]), x], 2)


@dataclass(frozen=True)
class Attention:
    """The operands of the composite, gathered step by step."""

    q: Tensor
    k: Tensor
    v: Tensor
    scale: float
    softcap: float = 0
    bias: Tensor | None = None
    mask: Tensor | None = None
    causal: bool = False
    window: int = 0

    @staticmethod
    def of(q: Tensor, k: Tensor, v: Tensor, scale: float | None, softcap: float = 0) -> Attention:
        k = conform(k, [q.shape[0], None, None, q.shape[3]])
        v = conform(v, [*k.shape[:3], None]).cast(q.dtype)
        if fixed(q.shape[1]) % fixed(k.shape[1]):
            raise invalid(f"{q.shape[1]} heads can't share the keys of {k.shape[1]}")
        scale = 1 / math.sqrt(fixed(q.shape[3])) if scale is None else scale
        return Attention(q, k, v, scale, max(softcap, 0))

    @property
    def keys(self) -> Size:
        return self.k.shape[2]

    def adding(self, bias: Tensor) -> Attention:
        bias = self._aligned(bias).cast(self.q.dtype)
        return replace(self, bias=bias if self.bias is None else self.bias + bias)

    def allowing(self, mask: Tensor) -> Attention:
        mask = self._aligned(mask)
        return replace(self, mask=mask if self.mask is None else self.mask & mask)

    def within(self, first: Tensor | Size, left: int, right: int) -> Attention:
        """Each query sees so many keys to each side, or all for -1. `first` is its position."""
        if left < 0 and right < 0:
            return self
        queries = self.q.shape[2]
        if right == 0 and not isinstance(first, Tensor) and equal(first + queries, self.keys):
            return replace(self, causal=True, window=max(left + 1, 0))
        ahead = arange(self.keys) - (arange(queries)[:, None] + first)
        limited = self if left < 0 else self.allowing(ahead >= -left)
        return limited if right < 0 else limited.allowing(ahead <= right)

    def result(self) -> Tensor:
        return tensor.attention(self.q, self.k, self.v, self.bias, self.mask, **self._options)

    def scores(self, stage: int) -> Tensor:
        """The products, then capped, then with the bias and the mask, and then normalised."""
        scores = Scores.of(self.q, self.k, self.bias, self.mask, **self._options)
        if stage == 3:
            return Tensor.__mul__(*scores.unnormalised).flatten(1, 2)
        if stage not in (0, 1, 2):
            raise invalid(f"there is no qk_matmul_output_mode {stage}")
        if stage < 2:
            return replace(scores, bias=None, softcap=self.softcap * stage).unmasked.flatten(1, 2)
        return scores.masked.flatten(1, 2)

    @property
    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("scale", "softcap", "causal", "window")}

    def _aligned(self, x: Tensor) -> Tensor:
        whole = (*self.q.shape[:3], self.keys)[-x.rank :] if x.rank else ()
        pairs = zip(Value(x).shape, whole, strict=True)
        return conform(x, [n if own != 1 and equal(own, n) else 1 for own, n in pairs])


@operator("Attention", since=23)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: Site,
) -> tuple[Tensor | None, ...]:
    """Scores have the precision that the operands are computed in, float32 or more."""
    if (past_key is None) != (past_value is None) or (past_key and lengths):
        raise invalid("it takes past_key with past_value, or else nonpad_kv_seqlen")
    keys = after(past_key.tensor if past_key else None, heads(k.tensor, kv_num_heads))
    values = after(past_value.tensor if past_value else None, heads(v.tensor, kv_num_heads))
    layer = Attention.of(heads(q.tensor, q_num_heads), keys, values, scale, softcap)
    if mask:
        layer = _masked(layer, mask, node.opset)
    first: Tensor | Size = past_key.shape[2] if past_key else 0
    if lengths:
        ends = conform(lengths.tensor, layer.q.shape[:1])[:, None, None, None]
        layer, first = layer.allowing(arange(layer.keys) < ends), ends - layer.q.shape[2]
    layer = layer.within(first, left_window_size, 0 if is_causal else right_window_size)
    scores = layer.scores(qk_matmul_output_mode) if node.wants(3) else None
    return merged(layer.result()) if q.rank == 3 else layer.result(), keys, values, scores


def _masked(layer: Attention, mask: Value, opset: int) -> Attention:
    """Keys beyond a short mask are hidden. Until opset 24, a mask for one key is broadcast."""
    given, length = mask.tensor, mask.shape[-1] if mask.rank else layer.keys
    is_whole = at_most(layer.keys, length) or (opset < 24 and equal(length, 1))
    lacking = {} if is_whole else {-1: (0, layer.keys - length)}
    if given.dtype is DType.BOOL:
        return layer.allowing(given.pad(lacking))
    bias, allowed = without_infinity(given.cast(layer.q.dtype).pad(lacking, -math.inf))
    layer = layer if bias is None else layer.adding(bias)
    return layer if allowed is None else layer.allowing(allowed)


def rotated(x: Tensor, cos: Tensor, sin: Tensor, width: int, interleaved: int) -> Tensor:
    """Turn pairs of each head's first `width` features. Angles are `[batch, tokens, pairs]`."""
    width = width or fixed(x.shape[3])
    batch = 1 if Value(cos).shape[0] == 1 else x.shape[0]
    cos, sin = (conform(each, [batch, x.shape[2], width // 2])[:, None] for each in (cos, sin))
    axis = 4 if interleaved else 3
    pairs = x.slice(3, 0, width).unflatten(3, [width // 2, 2] if interleaved else [2, width // 2])
    a, b = (each.squeeze(axis) for each in pairs.chunk(2, axis))
    turned = stack([a * cos - b * sin, a * sin + b * cos], axis).flatten(3)
    return turned if width == x.shape[3] else concat([turned, x[..., width:]], 3)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Tensor:
    angles = [v.tensor.gather(positions.tensor) if positions else v.tensor for v in (cos, sin)]
    result = rotated(
        heads(x.tensor, num_heads), angles[0], angles[1], rotary_embedding_dim, interleaved
    )
    return merged(result) if x.rank == 3 else result
