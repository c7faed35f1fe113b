"""The `dropout` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "dropout",
    category="regularization",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "p": Arg(
            float,
            0.1,
            min=0,
            max=1,
            exclusive_max=True,
            help="The chance that an element is zeroed.",
        )
    },
    positional=("p",),
    examples=[
        Example(
            "linear(8)\nrelu()\ndropout(0.5)\nlinear()", ("B", 4), ("B", 2), "Between two layers."
        ),
    ],
)
def dropout(args: Args, x: Tensor) -> Tensor:
    """Zeroes random elements in training.

    In training, each element is zeroed with probability `p` and the others are divided by `1 - p`,
    which keeps the expected value. The gradient goes through the same mask and factor. In eval the
    input passes unchanged.
    """
    return tensor.Dropout("", args.p)(x)
