"""The `elu` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "elu",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    args={"alpha": Arg(float, 1.0, help="Very negative values approach `-alpha`.")},
    positional=("alpha",),
    examples=[Example("linear(8)\nelu()\nlinear()", ("B", 4), ("B", 2), "A hidden layer.")],
)
def elu(args: Args, x: Tensor) -> Tensor:
    """Keeps positive values, and bends negative ones towards a floor.

    Computes `x` where `x > 0`, else `alpha * (exp(x) - 1)`. The gradient is 1 where `x > 0` and
    `alpha * exp(x)` elsewhere. Training and eval are alike.
    """
    return tensor.elu(x, alpha=args.alpha)
