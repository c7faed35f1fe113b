"""The `div` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import BROADCASTING
from shapewright.tensor import Tensor


@declare(
    "div",
    category="arithmetic",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    shape_text=BROADCASTING,
    broadcasts=True,
    examples=[
        Example(
            "x / (softplus(linear()) + 0.1)", ("B", 6), note="Divides by a learnt, positive scale."
        ),
    ],
)
def div(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Divides `a` by `b`.

    A config may write it as `a / b`. Division by zero gives an infinity, or NaN for `0 / 0`. For a
    result with gradient `g`, that of `a` is `g / b` and that of `b` is `-g * a / b**2`. Training
    and eval are alike.
    """
    return a / b
