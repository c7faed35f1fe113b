"""The `deconv` operator."""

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
    "deconv",
    identity="conv_transpose2d",
    category="convolution",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    shape_text=SHAPE_TEXT,
    args=transposed_args("pair"),
    positional=("out_channels", "kernel_size"),
    policies=doubling_policy("spatial.up2_transpose@1"),
    check=check_transposed,
    relation=transposed_relation,
    examples=[
        Example(
            'linear()\nreshape(4)\ndeconv(3, policy="up2")',
            ("B", 5),
            ("B", 3, 6, 8),
            "The start of a generator, solved from its result.",
        ),
        Example(
            "deconv(2, kernel_size=3, stride=2, padding=1, output_padding=...)",
            ("B", 4, 3, 3),
            ("B", 2, 6, 5),
            "The output padding is solved.",
        ),
        Example("deconv(2, kernel_size=2, stride=2)", ("B", 4, "H", "W"), note="As in a U-Net."),
    ],
)
def deconv(args: Args, x: Tensor) -> Tensor:
    """Enlarges an image with a transposed convolution.

    On each axis, input `i` and tap `j` add to output `i*stride - padding + j*dilation`. An output
    that nothing adds to holds the bias. The state is
    `weight [in_channels, out_channels / groups, kh, kw]` and `bias [out_channels]`, which start
    uniform within `±1/sqrt(f)`, where `f` is the size of `weight[0]`. Gradients reach the input,
    the weight and the bias.

    Training and eval are alike, except that `spectral_norm` refines its estimate only in training,
    as it does for `linear`.
    """
    return deconvolve(args, x)
