"""The `identity` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "identity",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example(
            "skip = identity()\nadd(skip, linear())",
            ("B", 4),
            note="Keeps hold of the current tensor.",
        ),
    ],
)
def identity(args: Args, x: Tensor) -> Tensor:
    """Passes its input on unchanged.

    It gives a tensor a node of its own, to name it or to hold the place of a layer. The gradient
    passes unchanged. Training and eval are alike.
    """
    return x
