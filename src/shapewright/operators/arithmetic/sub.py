"""The `sub` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import BROADCASTING
from shapewright.tensor import Tensor


@declare(
    "sub",
    category="arithmetic",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    shape_text=BROADCASTING,
    broadcasts=True,
    examples=[
        Example(
            "x - linear(relu(linear(3)))",
            ("B", 8),
            note="What an autoencoder fails to reconstruct.",
        ),
    ],
)
def sub(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Subtracts `b` from `a`.

    A config may write it as `a - b`. `a` receives the result's gradient, and `b` its negative.
    Training and eval are alike.
    """
    return a - b
