"""The `mul` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import BROADCASTING
from shapewright.tensor import Tensor


@declare(
    "mul",
    category="arithmetic",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    shape_text=BROADCASTING,
    broadcasts=True,
    examples=[
        Example(
            "mul(x, sigmoid(linear()))",
            ("B", 6),
            note="A gate, whose width is solved from the product.",
        ),
    ],
)
def mul(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Multiplies two tensors, element by element.

    A config may write it as `a * b`. Each input's gradient is the result's times the other input.
    Training and eval are alike.
    """
    return a * b
