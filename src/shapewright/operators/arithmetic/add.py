"""The `add` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import BROADCASTING
from shapewright.tensor import Tensor


@declare(
    "add",
    category="arithmetic",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    shape_text=BROADCASTING,
    broadcasts=True,
    examples=[
        Example(
            "linear(16)\nrelu()\nadd(x, linear())",
            ("B", 8),
            note="A residual branch, whose last width is solved from the sum.",
        )
    ],
)
def add(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Adds two tensors.

    A config may write it as `a + b`. Each input receives the result's gradient, summed over the
    axes along which it was stretched. Training and eval are alike.
    """
    return a + b
