"""The `max_pool1d` operator."""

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
    "max_pool1d",
    category="spatial",
    shape="x[B, C, L_in] -> out[B, C, L_out]",
    shape_text=SHAPE_TEXT,
    args=pooling_args(int),
    positional=("kernel_size",),
    check=check_pooling,
    relation=pooling_relation,
    examples=[
        Example("max_pool1d(4)", ("B", 2, 16), note="Quarters the length."),
        Example('max_pool1d(3, stride=2, padding="same")', ("B", 2, "T"), note="Any length fits."),
    ],
)
def max_pool1d(args: Args, x: Tensor) -> Tensor:
    """Takes the largest value in each window of a signal.

    It is `max_pool` over one axis, gradient included. Training and eval are alike.
    """
    return window_maxima(args, x)
