"""The `sqrt` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "sqrt",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example("sqrt(sum(x * x, 2) + 0.01)", ("B", 5, 3), note="The length of each token."),
    ],
)
def sqrt(args: Args, x: Tensor) -> Tensor:
    """Takes the square root.

    A negative value gives NaN. The gradient is `1 / (2 * sqrt(x))`, which is infinite at zero.
    Training and eval are alike.
    """
    return x.sqrt()
