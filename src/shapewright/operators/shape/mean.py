"""The `mean` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import axis_argument
from shapewright.operators.shape._axes import KEEPDIM, REDUCTION, reduction
from shapewright.tensor import Tensor


@declare(
    "mean",
    category="shape",
    shape="x -> out",
    shape_text=REDUCTION,
    args={
        "dim": axis_argument(help="The axis to average; -1 is the last. Not the batch."),
        "keepdim": KEEPDIM,
    },
    positional=("dim",),
    relation=reduction,
    examples=[
        Example(
            "mean(1)\nlinear()", ("B", "T", 4), ("B", 2), "Classifies a sequence of any length."
        ),
    ],
)
def mean(args: Args, x: Tensor) -> Tensor:
    """Averages the values along one axis.

    Each value receives the gradient of its mean, divided by the extent. Training and eval are
    alike.
    """
    return x.mean(args.dim, args.keepdim)
