"""The `argmax` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import axis_argument
from shapewright.operators.shape._axes import KEEPDIM, REDUCTION, reduction
from shapewright.tensor import Tensor


@declare(
    "argmax",
    category="shape",
    shape="x -> out:int64",
    shape_text=REDUCTION,
    args={
        "dim": axis_argument(-1, help="The axis to search; -1 is the last. Not the batch."),
        "keepdim": KEEPDIM,
    },
    positional=("dim",),
    relation=reduction,
    examples=[
        Example("linear(3)\nargmax(keepdim=True)", ("B", 6), note="The predicted class."),
        Example("argmax(1)", ("B", 3, 4, 4), note="A label for each pixel."),
    ],
)
def argmax(args: Args, x: Tensor) -> Tensor:
    """Finds the position of the greatest value along one axis.

    The first position wins a tie, and NaN counts as greater than every number. The result holds
    integers, so no gradient passes. Training and eval are alike.
    """
    positions = tensor.argmax(x, axis=args.dim)
    return positions.unsqueeze(args.dim) if args.keepdim else positions
