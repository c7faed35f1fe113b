"""The `softmax` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument, axis_index
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    axis_index(s, "dim", s.rank("x"))


@declare(
    "softmax",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "dim": axis_argument(-1, help="The axis that sums to one; -1 is the last. Not the batch.")
    },
    positional=("dim",),
    relation=_relation,
    examples=[
        Example("linear()\nsoftmax()", ("B", 8), ("B", 3), "Probabilities of three classes."),
        Example("softmax(1)", ("B", 4, 3, 3), note="A distribution over channels at each pixel."),
    ],
)
def softmax(args: Args, x: Tensor) -> Tensor:
    """Turns scores along one axis into probabilities.

    Computes `exp(x) / sum(exp(x))` after subtracting the largest score, so large scores do not
    overflow. For a result `y` with gradient `g`, the input's gradient is `y * (g - sum(g * y))`.
    Training and eval are alike.
    """
    return tensor.softmax(x, axis=args.dim % x.rank)
