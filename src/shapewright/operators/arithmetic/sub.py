"""The `sub` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "sub",
    category="arithmetic",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    examples=[
        Example(
            "x - linear(relu(linear(3)))",
            ("B", 8),
            note="What an autoencoder fails to reconstruct.",
        ),
    ],
)
def sub(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Subtracts `b` from `a`, which has the same shape.

    A config may write it as `a - b`. Nothing is broadcast. `a` receives the result's gradient, and
    `b` its negative. Training and eval are alike.
    """
    return a - b
