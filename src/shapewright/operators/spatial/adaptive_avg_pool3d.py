"""The `adaptive_avg_pool3d` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.operators.spatial._pooling import adaptive_args, adaptive_relation
from shapewright.tensor import Tensor


@declare(
    "adaptive_avg_pool3d",
    category="spatial",
    shape="x[B, C, D_in, H_in, W_in] -> out[B, C, D_out, H_out, W_out]",
    shape_text="The result's extents are `output_size`. The input's do not follow from them.",
    args=adaptive_args("triple"),
    positional=("output_size",),
    relation=adaptive_relation,
    examples=[
        Example("adaptive_avg_pool3d((1, 2, 2))", ("B", 2, 3, 4, 5), note="Pools away time."),
    ],
)
def adaptive_avg_pool3d(args: Args, x: Tensor) -> Tensor:
    """Averages a volume of any size to a given size.

    It is `adaptive_avg_pool` over three axes, gradient included. Training and eval are alike.
    """
    return tensor.adaptive_avg_pool(x, size=args.output_size)
