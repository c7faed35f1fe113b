"""The `detach` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "detach",
    category="core",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example(
            "x + detach(clamp(-1, 1) - x)",
            ("B", 6),
            note="A straight-through estimator of a clamp.",
        ),
    ],
)
def detach(args: Args, x: Tensor) -> Tensor:
    """Passes values on, and stops their gradient.

    What comes before it learns nothing from what reads its result. Training and eval are alike.
    """
    return x.detach()
