"""The `exp` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "exp",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example("linear(2)\nexp()", ("B", 4), note="From log-variances to variances."),
    ],
)
def exp(args: Args, x: Tensor) -> Tensor:
    """Raises e to the power of each value.

    In float32, values above about 88.7 give infinity. The gradient is the result itself. Training
    and eval are alike.
    """
    return x.exp()
