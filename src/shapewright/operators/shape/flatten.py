"""The `flatten` operator."""

from math import prod

from shapewright.operators import Args, Example, Shapes, declare
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.equal(prod(s.axes("x")[1:]), s["F"], "the number of elements in a sample", "E_RESHAPE")


@declare(
    "flatten",
    category="shape",
    shape="x[B, ...] -> out[B, F]",
    shape_text="`F` is the product of the input's extents after the batch.",
    relation=_relation,
    examples=[
        Example(
            "conv(4, kernel_size=3)\nflatten()\nlinear()",
            ("B", 1, 6, 6),
            ("B", 3),
            "From feature maps to a linear layer.",
        )
    ],
)
def flatten(args: Args, x: Tensor) -> Tensor:
    """Joins all axes after the batch into one.

    Elements keep their row-major order, and the gradient is put back into the input's shape.
    Training and eval are alike.
    """
    return x.flatten(1) if x.rank > 1 else x.unsqueeze(1)
