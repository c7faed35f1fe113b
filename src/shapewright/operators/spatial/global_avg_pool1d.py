"""The `global_avg_pool1d` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "global_avg_pool1d",
    category="spatial",
    shape="x[B, C, L] -> out[B, C]",
    shape_text="L does not follow from the result.",
    examples=[
        Example(
            "conv1d(4, 3)\nglobal_avg_pool1d()",
            ("B", 1, "T"),
            note="A vector for a signal of any length.",
        ),
    ],
)
def global_avg_pool1d(args: Args, x: Tensor) -> Tensor:
    """Averages each channel over the whole signal.

    It is `global_avg_pool` over one axis, gradient included. Training and eval are alike.
    """
    return x.mean(2)
