"""The `max_pool3d` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.spatial._pooling import (
    SHAPE_TEXT,
    check_pooling,
    pooling_args,
    pooling_relation,
    window_maxima,
)
from shapewright.tensor import Tensor


@declare(
    "max_pool3d",
    category="spatial",
    shape="x[B, C, D_in, H_in, W_in] -> out[B, C, D_out, H_out, W_out]",
    shape_text=SHAPE_TEXT,
    args=pooling_args("triple"),
    positional=("kernel_size",),
    check=check_pooling,
    relation=pooling_relation,
    examples=[
        Example("max_pool3d((1, 2, 2))", ("B", 2, 3, 4, 4), note="Pools each frame."),
    ],
)
def max_pool3d(args: Args, x: Tensor) -> Tensor:
    """Takes the largest value in each window of a volume.

    It is `max_pool` over three axes, gradient included. Training and eval are alike.
    """
    return window_maxima(args, x)
