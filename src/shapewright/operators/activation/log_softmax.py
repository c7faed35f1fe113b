"""The `log_softmax` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument, axis_index
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    axis_index(s, "dim", s.rank("x"))


@declare(
    "log_softmax",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    args={"dim": axis_argument(-1, help="The axis of the classes; -1 is the last. Not the batch.")},
    positional=("dim",),
    relation=_relation,
    examples=[
        Example(
            "linear()\nlog_softmax()", ("B", 8), ("B", 3), "Log-probabilities of three classes."
        ),
    ],
)
def log_softmax(args: Args, x: Tensor) -> Tensor:
    """Turns scores along one axis into log-probabilities.

    Computes `x - log(sum(exp(x)))` after subtracting the largest score, so it stays finite where
    `log(softmax())` would not. For a result `y` with gradient `g`, the input's gradient is
    `g - exp(y) * sum(g)`. Training and eval are alike.
    """
    return tensor.log_softmax(x, axis=args.dim)
