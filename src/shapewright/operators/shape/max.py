"""The `max` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import axis_argument
from shapewright.operators.shape._axes import KEEPDIM, REDUCTION, reduction
from shapewright.tensor import Tensor


@declare(
    "max",
    category="shape",
    shape="x -> out",
    shape_text=REDUCTION,
    args={
        "dim": axis_argument(help="The axis to search; -1 is the last. Not the batch."),
        "keepdim": KEEPDIM,
    },
    positional=("dim",),
    relation=reduction,
    examples=[
        Example(
            "linear(8)\nmax(1)", ("B", "N", 3), note="Pools a cloud of points, as in PointNet."
        ),
    ],
)
def max_(args: Args, x: Tensor) -> Tensor:
    """Takes the greatest value along one axis.

    A NaN among the values gives NaN. The gradient goes to the greatest value; if several are equal
    it is split evenly, as in `torch.amax`. Training and eval are alike.
    """
    return x.max(args.dim, args.keepdim)
