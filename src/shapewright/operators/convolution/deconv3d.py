"""The `deconv3d` operator."""

from shapewright.operators import Args, Example, declare
from shapewright.operators.convolution._transposed import (
    SHAPE_TEXT,
    check_transposed,
    deconvolve,
    doubling_policy,
    transposed_args,
    transposed_relation,
)
from shapewright.tensor import Tensor


@declare(
    "deconv3d",
    identity="conv_transpose3d",
    category="convolution",
    shape="x[B, C_in, D_in, H_in, W_in] -> out[B, C_out, D_out, H_out, W_out]",
    shape_text=SHAPE_TEXT,
    args=transposed_args("triple"),
    positional=("out_channels", "kernel_size"),
    policies=doubling_policy("spatial3d.up2_transpose@1"),
    check=check_transposed,
    relation=transposed_relation,
    examples=[
        Example("deconv3d(2, 2, stride=2)", ("B", 3, 2, 3, 3), note="Doubles every axis."),
        Example(
            'deconv3d(1, 3, stride=(2, 1, 1), padding="same")',
            ("B", 2, "T", 4, 4),
            note="Doubles the frames of a clip.",
        ),
    ],
)
def deconv3d(args: Args, x: Tensor) -> Tensor:
    """Enlarges a volume with a transposed convolution.

    The state is `weight [in_channels, out_channels / groups, kd, kh, kw]` and
    `bias [out_channels]`. Initial values, gradients and the two modes are as for `deconv`.
    """
    return deconvolve(args, x)
