"""The `broadcast_add` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import broadcast
from shapewright.tensor import Tensor


@declare(
    "broadcast_add",
    category="arithmetic",
    shape="a, b -> out",
    shape_text="The ranks and the batches are equal. On every other axis the extents are equal, "
    "or one is 1 and stretches to the other.",
    relation=broadcast,
    examples=[
        Example(
            "broadcast_add(x, linear(mean(1, keepdim=True), 4))",
            ("B", "T", 4),
            note="Adds a summary of the sequence to every token.",
        ),
    ],
)
def broadcast_add(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Adds two tensors, stretching axes of extent 1.

    Each input's gradient is the result's, summed over the axes along which that input was
    stretched. Training and eval are alike.
    """
    return a + b
