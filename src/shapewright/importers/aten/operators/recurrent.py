"""RNN, GRU and LSTM. Each direction of each layer is one scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from shapewright import tensor
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.values import Value, conform, unsupported
from shapewright.ir.composites.recurrences import gru_step, lstm_step
from shapewright.tensor import Tensor, concat, scan_with_carries, stack

_Cell = Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]
"""From the gates' terms for the input and the hidden state, and the states, to the next states."""

_CELLS: dict[str, _Cell] = {
    "rnn_tanh": lambda given, recalled, _: [(given + recalled).tanh()],
    "rnn_relu": lambda given, recalled, _: [tensor.relu(given + recalled)],
    "gru": lambda given, recalled, states: [gru_step(given, recalled, states[0])],
    "lstm": lambda given, recalled, states: lstm_step(given + recalled, states[1]),
}


def _direction(
    cell: _Cell, tokens: Tensor, starts: list[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> tuple[list[Tensor], Tensor]:
    """The last states, and the hidden one after each token."""
    of_input, of_hidden, *rest = weights
    input_bias, hidden_bias, *projection = rest if has_biases else (None, None, *rest)

    def step(states: list[Tensor], items: list[Tensor], _: Tensor) -> tuple[list[Tensor], Tensor]:
        hidden, *others = cell(items[0], tensor.linear(states[0], of_hidden, hidden_bias), states)
        hidden = reduce(tensor.linear, projection, hidden)  # type: ignore[arg-type]
        return [hidden, *others], hidden

    return scan_with_carries(step, starts, [tensor.linear(tokens, of_input, input_bias)])


@operator(*(f"{name}.input" for name in _CELLS))
def recurrent(
    x: Value,
    initial: Value | Sequence[Value],
    weights: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
    *,
    node: Site,
) -> list[Tensor]:
    if dropout and is_training:
        raise unsupported("dropout")
    tokens = x.tensor.transpose(0, 1) if is_batch_first else x.tensor
    given = [initial] if isinstance(initial, Value) else initial
    starts = [conform(each.tensor, [None, tokens.shape[1], None]) for each in given]
    directions, lasts = 1 + is_bidirectional, list[list[Tensor]]()
    count = len(weights) // (layers * directions)
    for _ in range(layers):
        outputs = []
        for is_reversed in range(directions):
            own = [each.tensor for each in weights[len(lasts) * count :][:count]]
            states = [each[len(lasts)] for each in starts]
            sequence = tokens.flip(0) if is_reversed else tokens
            states, hidden = _direction(_CELLS[node.name], sequence, states, own, has_biases)
            outputs.append(hidden.flip(0) if is_reversed else hidden)
            lasts.append(states)
        tokens = concat(outputs, 2)
    return [
        tokens.transpose(0, 1) if is_batch_first else tokens,
        *map(stack, zip(*lasts, strict=True)),
    ]
