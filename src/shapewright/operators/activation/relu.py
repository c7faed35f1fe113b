"""The `relu` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "relu",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(8)\nrelu()\nlinear()", ("B", 4), ("B", 2), "A hidden layer.")],
)
def relu(args: Args, x: Tensor) -> Tensor:
    """Replaces negative values with zero.

    Computes `max(x, 0)`; NaN stays NaN. The gradient is 1 where `x > 0` and 0 elsewhere, also at
    zero itself. Training and eval are alike.
    """
    return tensor.relu(x)
