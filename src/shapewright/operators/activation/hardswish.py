"""The `hardswish` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "hardswish",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(8)\nhardswish()\nlinear()", ("B", 4), ("B", 2), "A hidden layer.")],
)
def hardswish(args: Args, x: Tensor) -> Tensor:
    """A piecewise approximation of `silu` that needs no exponential.

    Computes `x * clamp(x + 3, 0, 6) / 6`. The gradient is 0 up to -3, 1 from 3 on, and
    `x / 3 + 1 / 2` between. Training and eval are alike.
    """
    return tensor.hardswish(x)
