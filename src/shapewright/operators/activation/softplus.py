"""The `softplus` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "softplus",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "beta": Arg(float, 1.0, min=0, exclusive_min=True, help="Sharpness of the bend."),
        "threshold": Arg(
            float, 20.0, min=0, exclusive_min=True, help="Where the curve becomes a straight line."
        ),
    },
    positional=("beta",),
    examples=[
        Example("linear()\nsoftplus()", ("B", 8), ("B", 2), "A head that predicts two variances."),
    ],
)
def softplus(args: Args, x: Tensor) -> Tensor:
    """A smooth `relu`, whose result is positive.

    Computes `log(1 + exp(beta * x)) / beta`, with gradient `sigmoid(beta * x)`. Where `beta * x` is
    above `threshold` the result is plain `x` and the gradient is 1, so large values do not
    overflow. Training and eval are alike.
    """
    return tensor.softplus(x, beta=args.beta, threshold=args.threshold)
