"""The `hardsigmoid` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "hardsigmoid",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example("mul(x, hardsigmoid(linear()))", ("B", 6), note="A learnt gate on each feature."),
    ],
)
def hardsigmoid(args: Args, x: Tensor) -> Tensor:
    """A piecewise linear approximation of `sigmoid`.

    Computes `clamp(x + 3, 0, 6) / 6`. The gradient is `1 / 6` strictly between -3 and 3, and 0
    elsewhere. Training and eval are alike.
    """
    return tensor.hardsigmoid(x)
