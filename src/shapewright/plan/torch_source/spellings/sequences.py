"""PyTorch's spellings of attention and recurrences."""

from __future__ import annotations

import math
from typing import Any

from shapewright.ir.composites.attention import attention
from shapewright.ir.composites.attention_scores import Scores
from shapewright.ir.composites.declaration import Spelling
from shapewright.ir.tensor import Tensor, where


def _attention(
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


# A step at a time would cost PyTorch a dozen calls per token. Within a chunk the recurrence unrolls
# into products of small matrices, so only the chunks follow one another.
_LINEAR_ATTENTION_BY_CHUNKS = """
def linear_attention(q, k, v, log_decay, rate, chunk):
    # A trace holds a fixed number of chunks, so it must fix the length.
    length = int(v.shape[2]) if torch.jit.is_tracing() else v.shape[2]
    chunk, result_dtype = min(chunk, length), v.dtype
    count, dtype = (length + chunk - 1) // chunk, torch.promote_types(v.dtype, torch.float32)

    def cut(x):
        padded = F.pad(x.to(dtype), (0, 0, 0, count * chunk - length))
        return padded.reshape(x.shape[0], x.shape[1], count, chunk, x.shape[3])

    q, k, v, logs = cut(q), cut(k), cut(v), cut(log_decay)
    at = torch.arange(chunk, device=v.device)
    is_past, is_now = at[:, None] > at, at[:, None] == at
    # Halve the chunk again and again. Each pair of tokens is parted by exactly one of the cuts.
    halvings, size = [], 1
    while size < chunk:
        blocks, size = at // size, 2 * size
        is_parted = (blocks[:, None] == blocks + 1) & (blocks % 2 == 0)
        halvings.append((blocks[:, None] == blocks, is_parted))

    def decay(is_spanned):
        # Each span is summed on its own, since differences of running sums would cancel.
        return (is_spanned.to(dtype) @ logs).exp()

    rows = q[None] if rate is None else torch.stack([q, k])
    if logs.shape[4] == 1:
        spans = torch.where(is_past, logs, 0.0).cumsum(3)
        matches = rows @ k.transpose(3, 4) * (spans.exp() * (is_past | is_now))
    else:
        # A decay splits at its cut into a factor for each token, and neither can overflow.
        matches = (rows * k).sum(5, keepdim=True) * is_now
        for is_near, is_parted in halvings:
            since, until = decay(is_near & ~is_past.t()), decay(is_near & is_past.t())
            matches = matches + (rows * since) @ (k * until).transpose(3, 4) * is_parted
    since, until = decay(is_past | is_now), decay(is_past.t())
    erasers = [None] * count
    if rate is not None:
        # Inverts 1 + below by doubling its diagonal blocks, which is stable, unlike a power series.
        below, inverse = cut(rate) * matches[1], is_now.to(dtype)
        for _, is_parted in halvings:
            inverse = inverse - inverse @ (below * is_parted) @ inverse
        v, erasers = inverse @ (cut(rate) * v), (inverse @ (cut(rate) * k * since)).unbind(2)
    memories, writes = [v.new_zeros(v.shape[0], v.shape[1], k.shape[4], v.shape[4])], []
    keys, fades = (k * until).transpose(3, 4), since[:, :, :, -1].unsqueeze(4)
    for key, value, fade, eraser in zip(keys.unbind(2), v.unbind(2), fades.unbind(2), erasers):
        writes.append(value if eraser is None else value - eraser @ memories[-1])
        memories.append(fade * memories[-1] + key @ writes[-1])
    result = (q * since) @ torch.stack(memories[:-1], 2) + matches[0] @ torch.stack(writes, 2)
    return result.flatten(2, 3)[:, :, :length].to(result_dtype)
"""


_WEIGHTS = "{weight_ih}, {weight_hh}, {bias_ih}, {bias_hh}"


# One layer, batch first. cuDNN keeps what the backward pass needs only if told that it is training.
_FUSED_LAYER = """
def {name}(x, *weights):
    if x.is_cpu and torch.is_autocast_enabled("cpu"):  # Not every CPU has the kernel in half.
        with torch.autocast("cpu", enabled=False):
            return {name}(x.to(weights[0].dtype), *weights)
    weights = [each for each in weights if each is not None]
    zeros = x.new_zeros(1, x.shape[0], weights[1].shape[1])
    options = len(weights) == 4, 1, 0.0, torch.is_grad_enabled(), False, True
    return torch.{name}(x, {start}, weights, *options)[0]
"""


SPELLINGS = {
    "attention": Spelling(_attention),
    "attention_gradient": Spelling(None),
    "attention_with_statistics": Spelling(None),
    "dropped_attention": Spelling(None),
    "linear_attention": Spelling(
        "linear_attention({q}, {k}, {v}, {log_decay}, {rate}, {chunk})", _LINEAR_ATTENTION_BY_CHUNKS
    ),
    "lstm": Spelling(
        f"lstm({{x}}, {_WEIGHTS})", _FUSED_LAYER.format(name="lstm", start="(zeros, zeros)")
    ),
    "gru": Spelling(f"gru({{x}}, {_WEIGHTS})", _FUSED_LAYER.format(name="gru", start="zeros")),
    "positions": Spelling(None),
    "position_rows": Spelling(None),
    "causal_conv": Spelling(None),
}
