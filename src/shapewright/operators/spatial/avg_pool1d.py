"""The `avg_pool1d` operator."""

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
    "avg_pool1d",
    category="spatial",
    shape="x[B, C, L_in] -> out[B, C, L_out]",
    shape_text=SHAPE_TEXT,
    args=averaging_args(int),
    positional=("kernel_size",),
    check=check_pooling,
    relation=pooling_relation,
    examples=[
        Example("avg_pool1d(3, ceil_mode=True)", ("B", 2, 10), note="The last mean is short."),
    ],
)
def avg_pool1d(args: Args, x: Tensor) -> Tensor:
    """Takes the mean of each window of a signal.

    It is `avg_pool` over one axis, gradient included. Training and eval are alike.
    """
    return window_means(args, x)
