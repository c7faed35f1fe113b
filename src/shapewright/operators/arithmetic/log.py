"""The `log` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "log",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example("log(x * x + 0.01)", ("B", 4, "T"), note="Log power, kept away from zero."),
    ],
)
def log(args: Args, x: Tensor) -> Tensor:
    """Takes the natural logarithm.

    Zero gives minus infinity, and a negative value NaN. The gradient is `1 / x`. Training and eval
    are alike.
    """
    return x.log()
