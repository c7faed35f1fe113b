"""The `lstm` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.operators.sequence import _recurrent
from shapewright.tensor import Tensor


@declare(
    "lstm",
    category="sequence",
    shape=_recurrent.SHAPE,
    shape_text=_recurrent.SHAPE_TEXT,
    args=_recurrent.ARGS,
    positional=("hidden_size",),
    relation=_recurrent.relation,
    examples=[
        Example('lstm(6)\npool_tokens("last")', ("B", "T", 4), note="The final state."),
        Example(
            "lstm(num_layers=2, bidirectional=True)",
            ("B", 3, 4),
            ("B", 3, 6),
            "Each direction gets half of the width.",
        ),
    ],
)
def lstm(args: Args, x: Tensor) -> Tensor:
    """A long short-term memory, which gives its hidden state after each token.

    The hidden state `h` and the cell `c` start at 0. At each token,
    `x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh` is cut into `i`, `f`, `g` and `o`, and:

    - `c = sigmoid(f) * c + sigmoid(i) * tanh(g)`
    - `h = sigmoid(o) * tanh(c)`

    The state has the keys of `torch.nn.LSTM`, such as `weight_ih_l0` and `bias_hh_l1_reverse`, and
    starts uniform within `±1/sqrt(hidden_size)`.

    Gradients flow back through all tokens. `dropout` acts only in training.
    """
    return _recurrent.run_layers(tensor.lstm, 4, args, x)
