"""Layers that carry a state from token to token. Each decomposes into one scan."""

from __future__ import annotations

from shapewright.ir.composites.activations import sigmoid
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.products import linear
from shapewright.ir.tensor import Tensor, full, scan


@composite()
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


def _start(x: Tensor, weight_hh: Tensor, gates: int, *biases: Tensor | None) -> Tensor:
    """The zero state of a recurrent layer, once its operands are checked."""
    require(x.rank == 3, f"{x} is not a batch of sequences")
    require(
        weight_hh.rank == 2 and weight_hh.shape[0] == gates * weight_hh.shape[1],
        f"the recurrent weight {weight_hh} is not {gates} square matrices",
    )
    require(biases.count(None) != 1, "needs both biases or neither")
    return full((x.shape[0], weight_hh.shape[1]), 0, x.dtype)


def lstm_step(gates: Tensor, cell: Tensor) -> list[Tensor]:
    """The next hidden state and cell."""
    write, keep, new, show = gates.chunk(4, 1)
    cell = sigmoid(keep) * cell + sigmoid(write) * new.tanh()
    return [sigmoid(show) * cell.tanh(), cell]


def gru_step(of_input: Tensor, of_hidden: Tensor, hidden: Tensor) -> Tensor:
    """The next hidden state, from the two terms of the gates."""
    given, recalled = of_input.chunk(3, 1), of_hidden.chunk(3, 1)
    reset, keep = sigmoid(given[0] + recalled[0]), sigmoid(given[1] + recalled[1])
    new = (given[2] + reset * recalled[2]).tanh()
    return new + keep * (hidden - new)


@composite()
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
        states = lstm_step(items[0] + linear(carries[0], weight_hh, bias_hh), carries[1])
        return states, states[0]

    inputs = linear(x, weight_ih, bias_ih).transpose(0, 1)
    return scan(step, [zeros, zeros], [inputs]).transpose(0, 1)


@composite()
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
        hidden = gru_step(items[0], linear(carries[0], weight_hh, bias_hh), carries[0])
        return [hidden], hidden

    inputs = linear(x, weight_ih, bias_ih).transpose(0, 1)
    return scan(step, [zeros], [inputs]).transpose(0, 1)
