"""The `broadcast_mul` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import broadcast
from shapewright.tensor import Tensor


@declare(
    "broadcast_mul",
    category="arithmetic",
    shape="a, b -> out",
    shape_text="The ranks and the batches are equal. On every other axis the extents are equal, "
    "or one is 1 and stretches to the other.",
    relation=broadcast,
    examples=[
        Example(
            "global_avg_pool()\nsigmoid(linear(4))\nbroadcast_mul(x, reshape(4, 1, 1))",
            ("B", 4, 5, 5),
            note="A gate on each channel, as in squeeze-and-excitation.",
        ),
    ],
)
def broadcast_mul(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Multiplies two tensors, stretching axes of extent 1.

    Each input's gradient is the result's times the other input, summed over the axes along which it
    was stretched. Training and eval are alike.
    """
    return a * b
