"""The `silu` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "silu",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(8)\nsilu()\nlinear()", ("B", 4), ("B", 2), "A hidden layer.")],
)
def silu(args: Args, x: Tensor) -> Tensor:
    """Gates each value by its own sigmoid; also called swish.

    Computes `x * s` for `s = sigmoid(x)`. The gradient is `s * (1 + x * (1 - s))`. Training and
    eval are alike.
    """
    return tensor.silu(x)
