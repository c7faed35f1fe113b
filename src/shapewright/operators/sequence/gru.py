"""The `gru` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.operators.sequence import _recurrent
from shapewright.tensor import Tensor


@declare(
    "gru",
    category="sequence",
    shape=_recurrent.SHAPE,
    shape_text=_recurrent.SHAPE_TEXT,
    args=_recurrent.ARGS,
    positional=("hidden_size",),
    relation=_recurrent.relation,
    examples=[
        Example("gru(6)", ("B", "T", 4), note="A state for each token."),
        Example("gru(3, bidirectional=True, bias=False)", ("B", 5, 4), note="Both directions."),
    ],
)
def gru(args: Args, x: Tensor) -> Tensor:
    """A gated recurrent unit, which gives its hidden state after each token.

    The state `h` starts at 0. At each token, `a = x @ weight_ih.T + bias_ih` and
    `b = h @ weight_hh.T + bias_hh` are each cut into three parts, and:

    - `r = sigmoid(a[0] + b[0])` and `z = sigmoid(a[1] + b[1])`
    - `h = z * h + (1 - z) * tanh(a[2] + r * b[2])`

    The state has the keys of `torch.nn.GRU`, such as `weight_ih_l0` and `bias_hh_l1_reverse`, and
    starts uniform within `±1/sqrt(hidden_size)`.

    Gradients flow back through all tokens. `dropout` acts only in training.
    """
    return _recurrent.run_layers(tensor.gru, 3, args, x)
