"""The `add` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "add",
    category="arithmetic",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    examples=[
        Example(
            "linear(16)\nrelu()\nadd(x, linear())",
            ("B", 8),
            note="A residual branch, whose last width is solved from the sum.",
        )
    ],
)
def add(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Adds two tensors of one shape.

    A config may write it as `a + b`. Nothing is broadcast; `broadcast_add` does that. Both inputs
    receive the result's gradient unchanged. Training and eval are alike.
    """
    return a + b
