"""The `leaky_relu` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "leaky_relu",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    args={"negative_slope": Arg(float, 0.01, help="The factor for negative values.")},
    positional=("negative_slope",),
    examples=[
        Example("linear(8)\nleaky_relu(0.2)\nlinear()", ("B", 4), ("B", 2), "A hidden layer.")
    ],
)
def leaky_relu(args: Args, x: Tensor) -> Tensor:
    """Scales negative values down.

    Computes `x` where `x >= 0`, else `negative_slope * x`. The gradient is 1 where `x > 0` and
    `negative_slope` elsewhere, also at zero itself. Training and eval are alike.
    """
    return tensor.leaky_relu(x, slope=args.negative_slope)
