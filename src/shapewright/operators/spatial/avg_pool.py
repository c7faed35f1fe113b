"""The `avg_pool` operator."""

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
    "avg_pool",
    identity="avg_pool2d",
    category="spatial",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    shape_text=SHAPE_TEXT,
    args=averaging_args("pair"),
    positional=("kernel_size",),
    check=check_pooling,
    relation=pooling_relation,
    examples=[
        Example("avg_pool(2)", ("B", 3, 8, 8), note="Halves the height and the width."),
        Example(
            "avg_pool(3, stride=1, padding=1, count_include_pad=False)",
            ("B", 2, 5, 5),
            note="A blur that does not darken the edges.",
        ),
    ],
)
def avg_pool(args: Args, x: Tensor) -> Tensor:
    """Takes the mean of each window of an image.

    Padding is zeros. The divisor is the number of cells in the window, without the padding if
    `count_include_pad` is off. What `ceil_mode` lets a window overhang is never counted.

    Each cell of a window receives the window's gradient over that divisor. Training and eval are
    alike.
    """
    return window_means(args, x)
