"""The `mish` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "mish",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(8)\nmish()\nlinear()", ("B", 4), ("B", 2), "A hidden layer.")],
)
def mish(args: Args, x: Tensor) -> Tensor:
    """Gates each value by the tanh of its softplus.

    Computes `x * t` for `t = tanh(log(1 + exp(x)))`. The gradient is
    `t + x * sigmoid(x) * (1 - t**2)`. Training and eval are alike.
    """
    return tensor.mish(x)
