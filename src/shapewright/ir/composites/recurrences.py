"""Layers that carry a state from token to token. Each decomposes into one scan."""

from __future__ import annotations

from shapewright.ir.composites.activations import sigmoid
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.products import linear
from shapewright.ir.tensor import Tensor, full, scan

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


@composite(
    torch="linear_attention({q}, {k}, {v}, {log_decay}, {rate}, {chunk})",
    torch_helper=_LINEAR_ATTENTION_BY_CHUNKS,
)
def linear_attention(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, rate: Tensor | None = None, *, chunk: int
) -> Tensor:
    """Write `v` `[B, H, T, m]` into a fading memory under `k`, and read it with `q` `[B, H, T, h]`.

    At each token, the rows of each head's `h x m` memory fade by `exp(log_decay)`, which has one
    entry or `h`. Then `k.T @ v` is added, and `q @ memory` is the result. With `rate`
    `[B, H, T, 1]`, what is written is that part of the error `v - k @ memory`: the delta rule.
    `chunk` is how many tokens a back end may handle at once, and does not affect the result.
    """
    require(
        q.rank == v.rank == 4 and q.shape == k.shape and q.shape[:3] == v.shape[:3],
        f"the queries {q}, keys {k} and values {v} do not fit",
    )
    single = (*k.shape[:3], 1)
    require(log_decay.shape in (single, k.shape), f"the decay {log_decay} does not fit {k}")
    require(rate is None or rate.shape == single, f"the rate {rate} does not fit {k}")
    require(chunk > 0, "chunk must be positive")

    def step(carries: list[Tensor], items: list[Tensor], _: Tensor) -> tuple[list[Tensor], Tensor]:
        query, key, value, decay, *rates = (item.unsqueeze(2) for item in items)
        memory = carries[0] * decay.transpose(2, 3)
        if rates:
            value = (value - key @ memory) * rates[0]
        memory += key.transpose(2, 3) @ value
        return [memory], (query @ memory).squeeze(2)

    sequences = [
        each.moveaxis(2, 0) for each in (q, k, v, log_decay.exp(), rate) if each is not None
    ]
    empty = full((*k.shape[:2], k.shape[3], v.shape[3]), 0, v.dtype)
    return scan(step, [empty], sequences).moveaxis(0, 2)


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


def _start(x: Tensor, weight_hh: Tensor, gates: int, *biases: Tensor | None) -> Tensor:
    """The zero state of a recurrent layer, once its operands are checked."""
    require(x.rank == 3, f"{x} is not a batch of sequences")
    require(
        weight_hh.rank == 2 and weight_hh.shape[0] == gates * weight_hh.shape[1],
        f"the recurrent weight {weight_hh} is not {gates} square matrices",
    )
    require(biases.count(None) != 1, "needs both biases or neither")
    return full((x.shape[0], weight_hh.shape[1]), 0, x.dtype)


@composite(
    torch=f"lstm({{x}}, {_WEIGHTS})",
    torch_helper=_FUSED_LAYER.format(name="lstm", start="(zeros, zeros)"),
)
def lstm(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
) -> Tensor:
    """The hidden state of an LSTM after each token of `x` `[B, T, D]`. Gates are as in PyTorch."""
    zeros = _start(x, weight_hh, 4, bias_ih, bias_hh)

    def step(carries: list[Tensor], items: list[Tensor], _: Tensor) -> tuple[list[Tensor], Tensor]:
        hidden, cell = carries
        write, keep, new, show = (items[0] + linear(hidden, weight_hh, bias_hh)).chunk(4, 1)
        cell = sigmoid(keep) * cell + sigmoid(write) * new.tanh()
        hidden = sigmoid(show) * cell.tanh()
        return [hidden, cell], hidden

    inputs = linear(x, weight_ih, bias_ih).transpose(0, 1)
    return scan(step, [zeros, zeros], [inputs]).transpose(0, 1)


@composite(
    torch=f"gru({{x}}, {_WEIGHTS})", torch_helper=_FUSED_LAYER.format(name="gru", start="zeros")
)
def gru(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
) -> Tensor:
    """The hidden state of a GRU after each token of `x` `[B, T, D]`. Gates are as in PyTorch."""
    zeros = _start(x, weight_hh, 3, bias_ih, bias_hh)

    def step(carries: list[Tensor], items: list[Tensor], _: Tensor) -> tuple[list[Tensor], Tensor]:
        given, recalled = items[0].chunk(3, 1), linear(carries[0], weight_hh, bias_hh).chunk(3, 1)
        reset, keep = sigmoid(given[0] + recalled[0]), sigmoid(given[1] + recalled[1])
        new = (given[2] + reset * recalled[2]).tanh()
        hidden = new + keep * (carries[0] - new)
        return [hidden], hidden

    inputs = linear(x, weight_ih, bias_ih).transpose(0, 1)
    return scan(step, [zeros], [inputs]).transpose(0, 1)
