"""The `sigmoid` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "sigmoid",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example("linear()\nsigmoid()", ("B", 8), ("B", 3), "Three independent probabilities."),
    ],
)
def sigmoid(args: Args, x: Tensor) -> Tensor:
    """Squeezes values into the range from 0 to 1.

    Computes the logistic function `y = 1 / (1 + exp(-x))`, whose gradient is `y * (1 - y)`.
    Training and eval are alike.
    """
    return tensor.sigmoid(x)
