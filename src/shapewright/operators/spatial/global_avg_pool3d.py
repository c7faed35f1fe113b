"""The `global_avg_pool3d` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "global_avg_pool3d",
    category="spatial",
    shape="x[B, C, D, H, W] -> out[B, C]",
    shape_text="D, H and W do not follow from the result.",
    examples=[
        Example("global_avg_pool3d()", ("B", 3, 2, 4, 4), note="A vector for a clip."),
    ],
)
def global_avg_pool3d(args: Args, x: Tensor) -> Tensor:
    """Averages each channel over the whole volume.

    It is `global_avg_pool` over three axes, gradient included. Training and eval are alike.
    """
    return x.mean((2, 3, 4))
