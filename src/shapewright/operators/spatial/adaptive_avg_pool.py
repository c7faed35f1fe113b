"""The `adaptive_avg_pool` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.operators.spatial._pooling import adaptive_args, adaptive_relation
from shapewright.tensor import Tensor


@declare(
    "adaptive_avg_pool",
    identity="adaptive_avg_pool2d",
    category="spatial",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    shape_text="The result's extents are `output_size`. The input's do not follow from them.",
    args=adaptive_args("pair"),
    positional=("output_size",),
    relation=adaptive_relation,
    examples=[
        Example("adaptive_avg_pool(2)", ("B", 3, "H", "W"), note="Any image becomes 2x2."),
        Example("adaptive_avg_pool()", ("B", 2, 7, 6), ("B", 2, 3, 3), "The size is solved."),
    ],
)
def adaptive_avg_pool(args: Args, x: Tensor) -> Tensor:
    """Averages an image of any size to a given size.

    On an axis with `n` inputs and `m` outputs, output `i` is the mean of the inputs from
    `floor(i*n/m)` up to `ceil((i + 1)*n/m)`, which is left out. `m` may exceed `n`.

    Each output's gradient is split equally among its inputs. Training and eval are alike.
    """
    return tensor.adaptive_avg_pool(x, size=args.output_size)
