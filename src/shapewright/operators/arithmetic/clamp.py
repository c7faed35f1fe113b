"""The `clamp` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


def _check(args: Args) -> str | None:
    return f"min is {args.min}, which is above max, {args.max}" if args.min > args.max else None


@declare(
    "clamp",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "min": Arg(float, help="The least result."),
        "max": Arg(float, help="The greatest result."),
    },
    positional=("min", "max"),
    check=_check,
    examples=[
        Example("linear(8)\nclamp(0, 6)", ("B", 4), note="ReLU6."),
    ],
)
def clamp(args: Args, x: Tensor) -> Tensor:
    """Limits values to a range.

    NaN stays NaN. The gradient passes where `min <= x <= max`, the ends included, and is 0
    elsewhere. Training and eval are alike.
    """
    return tensor.clamp(x, low=args.min, high=args.max)
