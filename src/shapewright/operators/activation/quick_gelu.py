"""The `quick_gelu` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "quick_gelu",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(8)\nquick_gelu()\nlinear()", ("B", 4), ("B", 2), "A hidden layer.")],
)
def quick_gelu(args: Args, x: Tensor) -> Tensor:
    """The sigmoid approximation of `gelu`, as CLIP uses it.

    Computes `x * s` for `s = sigmoid(1.702 * x)`. The gradient is `s * (1 + 1.702 * x * (1 - s))`.
    Training and eval are alike.
    """
    return tensor.quick_gelu(x)
