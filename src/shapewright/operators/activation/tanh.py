"""The `tanh` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "tanh",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(8)\ntanh()\nlinear()", ("B", 4), ("B", 2), "A hidden layer.")],
)
def tanh(args: Args, x: Tensor) -> Tensor:
    """Squeezes values into the range from -1 to 1.

    Computes the hyperbolic tangent `y`, whose gradient is `1 - y**2`. Training and eval are alike.
    """
    return x.tanh()
