"""The `max_pool` operator."""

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
    "max_pool",
    identity="max_pool2d",
    category="spatial",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    shape_text=SHAPE_TEXT,
    args=pooling_args("pair"),
    positional=("kernel_size",),
    check=check_pooling,
    relation=pooling_relation,
    examples=[
        Example("max_pool(2)", ("B", 3, 8, 8), note="Halves the height and the width."),
        Example("max_pool(3, stride=2, padding=1)", ("B", 2, 9, 6), note="Overlapping windows."),
        Example("max_pool(2, ceil_mode=True)", ("B", 1, 5, 5), note="The odd edge is kept."),
    ],
)
def max_pool(args: Args, x: Tensor) -> Tensor:
    """Takes the largest value in each window of an image.

    Padding counts as minus infinity, and a NaN in a window gives NaN.

    A window's gradient goes to the first of its largest cells. Training and eval are alike.
    """
    return window_maxima(args, x)
