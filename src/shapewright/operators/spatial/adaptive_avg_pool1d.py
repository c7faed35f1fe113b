"""The `adaptive_avg_pool1d` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.operators.spatial._pooling import adaptive_args, adaptive_relation
from shapewright.tensor import Tensor


@declare(
    "adaptive_avg_pool1d",
    category="spatial",
    shape="x[B, C, L_in] -> out[B, C, L_out]",
    shape_text="The result's extents are `output_size`. The input's do not follow from them.",
    args=adaptive_args(int),
    positional=("output_size",),
    relation=adaptive_relation,
    examples=[
        Example("adaptive_avg_pool1d(4)", ("B", 2, 10), note="Four means for each channel."),
    ],
)
def adaptive_avg_pool1d(args: Args, x: Tensor) -> Tensor:
    """Averages a signal of any size to a given size.

    It is `adaptive_avg_pool` over one axis, gradient included. Training and eval are alike.
    """
    return tensor.adaptive_avg_pool(x, size=(args.output_size,))
