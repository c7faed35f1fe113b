"""The `global_avg_pool` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "global_avg_pool",
    category="spatial",
    shape="x[B, C, H, W] -> out[B, C]",
    shape_text="H and W do not follow from the result.",
    examples=[
        Example(
            "conv(8, kernel_size=3)\nglobal_avg_pool()\nlinear()",
            ("B", 3, "H", "W"),
            ("B", 10),
            "A classifier for images of any size.",
        )
    ],
)
def global_avg_pool(args: Args, x: Tensor) -> Tensor:
    """Averages each channel over the whole image.

    Every pixel receives an equal part of its channel's gradient. Training and eval are alike.
    """
    return x.mean((2, 3))
