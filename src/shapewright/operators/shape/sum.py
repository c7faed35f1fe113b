"""The `sum` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import axis_argument
from shapewright.operators.shape._axes import KEEPDIM, REDUCTION, reduction
from shapewright.tensor import Tensor


@declare(
    "sum",
    category="shape",
    shape="x -> out",
    shape_text=REDUCTION,
    args={
        "dim": axis_argument(help="The axis to add up; -1 is the last. Not the batch."),
        "keepdim": KEEPDIM,
    },
    positional=("dim",),
    relation=reduction,
    examples=[Example("linear(8)\nsum(1)", ("B", "N", 3), note="Pools a set of any size.")],
)
def sum_(args: Args, x: Tensor) -> Tensor:
    """Adds up the values along one axis.

    Each value receives the gradient of its sum. Training and eval are alike.
    """
    return x.sum(args.dim, args.keepdim)
