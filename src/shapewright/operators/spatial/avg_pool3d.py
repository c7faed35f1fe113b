"""The `avg_pool3d` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.spatial._pooling import (
    SHAPE_TEXT,
    averaging_args,
    check_pooling,
    pooling_relation,
    window_means,
)
from shapewright.tensor import Tensor


@declare(
    "avg_pool3d",
    category="spatial",
    shape="x[B, C, D_in, H_in, W_in] -> out[B, C, D_out, H_out, W_out]",
    shape_text=SHAPE_TEXT,
    args=averaging_args("triple"),
    positional=("kernel_size",),
    check=check_pooling,
    relation=pooling_relation,
    examples=[
        Example("avg_pool3d(2)", ("B", 2, 4, 4, 6), note="Halves every axis."),
    ],
)
def avg_pool3d(args: Args, x: Tensor) -> Tensor:
    """Takes the mean of each window of a volume.

    It is `avg_pool` over three axes, gradient included. Training and eval are alike.
    """
    return window_means(args, x)
