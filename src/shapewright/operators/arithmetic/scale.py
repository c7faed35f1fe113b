"""The `scale` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "scale",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    args={"factor": Arg(float, help="The constant.")},
    positional=("factor",),
    examples=[
        Example("add(x, scale(linear(), 0.1))", ("B", 6), note="A damped residual branch."),
    ],
)
def scale(args: Args, x: Tensor) -> Tensor:
    """Multiplies by a constant.

    A config may write it as `x * 0.5` or `x / 2`. The gradient is multiplied by the same factor.
    Training and eval are alike.
    """
    return x * float(args.factor)
