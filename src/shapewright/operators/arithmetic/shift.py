"""The `shift` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "shift",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    args={"offset": Arg(float, help="The constant.")},
    positional=("offset",),
    examples=[
        Example(
            "scale(2)\nshift(-1)",
            ("B", 3, 4, 4),
            note="Moves pixels from the range 0 to 1 into the range -1 to 1.",
        ),
    ],
)
def shift(args: Args, x: Tensor) -> Tensor:
    """Adds a constant.

    A config may write it as `x + 1` or `x - 1`. The gradient passes unchanged. Training and eval
    are alike.
    """
    return x + float(args.offset)
