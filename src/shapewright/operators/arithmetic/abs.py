"""The `abs` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "abs",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example("abs(a - b)", {"a": ("B", 6), "b": ("B", 6)}, note="Compares two embeddings."),
    ],
)
def abs_(args: Args, x: Tensor) -> Tensor:
    """Takes the absolute value.

    The gradient is the sign of `x`, which is 0 at zero. Training and eval are alike.
    """
    return abs(x)
