"""RNN, GRU and LSTM. Each direction is one scan, as in the composites, which take no state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from shapewright import tensor
from shapewright.importers.onnx.operators.activations import NAMED
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, conform, fixed, invalid
from shapewright.tensor import Tensor, arange, full, linear, scan_with_carries, stack, where

Activation = Callable[[Value], Tensor]
Results = list[Tensor] | list[Value]

_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Direction:
    """What the cell of one direction computes with."""

    number: int
    weight: Tensor
    bias: Tensor | None
    activations: Sequence[Activation]
    clip: float | None

    def recalled(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.weight, self.bias)

    def activated(self, which: int, x: Tensor) -> Tensor:
        clipped = x if self.clip is None else tensor.clamp(x, low=-self.clip, high=self.clip)
        return self.activations[which](Value(clipped))


Cell = Callable[[_Direction, Tensor, list[Tensor]], list[Tensor]]
"""From the input's share of the gates and the states, to the next states. The hidden is first."""


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each function takes the next alpha and beta, if it has a use for them."""
    remaining = iter(alphas), iter(betas)
    functions: list[Activation] = []
    for name in names:
        if name.lower() not in NAMED:
            raise invalid(f"there is no activation {name!r:.40}")
        function, defaults = NAMED[name.lower()]
        given = map(next, remaining, defaults.values())
        functions.append(partial(function, **dict(zip(defaults, given, strict=True))))
    return functions


def _recurrence(
    cell: Cell,
    gates: int,
    usual_activations: tuple[str, ...],
    state_count: int,
    operands: Sequence[Value | None],
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
) -> Results:
    """The hidden state after each token, and then each state after the last."""
    x, w, r, b, lengths, *initial = [*operands, *[None] * (5 + state_count)][: 5 + state_count]
    if not (x and w and r):
        raise invalid("it lacks its input or its weights")
    if direction not in _IS_REVERSED:
        raise invalid(f"there is no direction {direction!r:.40}")
    count, per_direction = len(_IS_REVERSED[direction]), len(usual_activations)
    names = activations or usual_activations * count
    if len(names) < count * per_direction:
        raise invalid(f"it needs {count * per_direction} activations, not {len(names)}")
    functions = _activations(names, activation_alpha, activation_beta)
    width = hidden_size or fixed(r.shape[-1])
    of_input = conform(w.tensor, [count, gates * width, None])
    of_hidden = conform(r.tensor, [count, gates * width, width])
    biases = conform(b.tensor, [count, 2 * gates * width]).chunk(2, 1) if b else None

    def batch_second(each: Tensor) -> Tensor:
        return each.transpose(0, 1) if layout else each

    tokens = conform(batch_second(x.tensor), [None, None, of_input.shape[2]])
    steps, batch, _ = tokens.shape
    shape = count, batch, width
    zeros = full(shape, 0, tokens.dtype)
    starts = [conform(batch_second(each.tensor), shape) if each else zeros for each in initial]
    if 0 in x.shape[:2]:  # ONNX Runtime gives zeros after no tokens, whatever the first states.
        zero, shape_of_last = Value.of(0, x.dtype), Value(batch_second(zeros)).shape
        shape_of_all = [*x.shape[:2], count, width] if layout else [x.shape[0], *shape_of_last]
        return [Value.full(each, zero) for each in (shape_of_all, *[shape_of_last] * state_count)]
    is_real = []
    if lengths:
        ends = conform(lengths.tensor, [batch]).cast(tensor.DType.I64)
        is_real.append((arange(steps)[:, None] < ends)[..., None])
    results = []
    for k, is_reversed in enumerate(_IS_REVERSED[direction]):
        own = functions[k * per_direction :]
        layer = _Direction(k, of_hidden[k], biases[1][k] if biases else None, own, clip)
        given = linear(tokens, of_input[k], biases[0][k] if biases else None)
        sequences = [each.flip(0) if is_reversed else each for each in (given, *is_real)]
        body = partial(_step, partial(cell, layer))
        lasts, hidden = scan_with_carries(body, [each[k] for each in starts], sequences)
        if is_real:  # A sequence of no tokens gives zeros here too.
            lasts = [where(is_real[0][0], each, 0) for each in lasts]
        results.append([hidden.flip(0) if is_reversed else hidden, *lasts])
    hidden, *states = (stack(each, -3) for each in zip(*results, strict=True))
    return [hidden.moveaxis(2, 0) if layout else hidden, *map(batch_second, states)]


def _step(
    cell: Callable[[Tensor, list[Tensor]], list[Tensor]],
    states: list[Tensor],
    items: list[Tensor],
    _: Tensor,
) -> tuple[list[Tensor], Tensor]:
    following = cell(items[0], states)
    if len(items) == 1:
        return following, following[0]
    kept = [where(items[1], new, old) for new, old in zip(following, states, strict=True)]
    return kept, where(items[1], following[0], 0)


@operator("RNN")
def rnn(*operands: Value | None, **attributes: Any) -> Results:
    def cell(layer: _Direction, given: Tensor, states: list[Tensor]) -> list[Tensor]:
        return [layer.activated(0, given + layer.recalled(states[0]))]

    return _recurrence(cell, 1, ("tanh",), 1, operands, **attributes)


@operator("GRU")
def gru(*operands: Value | None, linear_before_reset: int, **attributes: Any) -> Results:
    def cell(layer: _Direction, given: Tensor, states: list[Tensor]) -> list[Tensor]:
        (hidden,), inputs, width = states, given.chunk(3, 1), states[0].shape[1]

        def recalled(state: Tensor, gates: slice) -> Tensor:
            bias = None if layer.bias is None else layer.bias[gates]
            return linear(state, layer.weight[gates], bias)

        if linear_before_reset:
            parts = layer.recalled(hidden).chunk(3, 1)
        else:
            parts = recalled(hidden, slice(2 * width)).chunk(2, 1)
        keep, reset = (layer.activated(0, inputs[k] + parts[k]) for k in range(2))
        if linear_before_reset:
            memory = reset * parts[2]
        else:
            memory = recalled(reset * hidden, slice(2 * width, None))
        new = layer.activated(1, inputs[2] + memory)
        return [new + keep * (hidden - new)]

    return _recurrence(cell, 3, ("sigmoid", "tanh"), 1, operands, **attributes)


@operator("LSTM")
def lstm(*operands: Value | None, input_forget: int, **attributes: Any) -> Results:
    peepholes = operands[7] if len(operands) > 7 else None

    def cell(layer: _Direction, given: Tensor, states: list[Tensor]) -> list[Tensor]:
        hidden, memory = states
        parts = (given + layer.recalled(hidden)).chunk(4, 1)

        def gate(number: int, seen: Tensor) -> Tensor:
            if not peepholes:
                return layer.activated(0, parts[number])
            weights = conform(peepholes.tensor[layer.number], [3 * hidden.shape[1]]).chunk(3, 0)
            return layer.activated(0, parts[number] + weights[number] * seen)

        write = gate(0, memory)
        keep = 1 - write if input_forget else gate(2, memory)
        memory = keep * memory + write * layer.activated(1, parts[3])
        return [gate(1, memory) * layer.activations[2](Value(memory)), memory]

    return _recurrence(cell, 4, ("sigmoid", "tanh", "tanh"), 2, operands, **attributes)
