"""The `conv` operator."""

from shapewright.operators import Args, Example, Policy, Shapes, declare
from shapewright.operators.convolution._convolution import (
    SHAPE_TEXT,
    convolution_args,
    convolve,
    relate_channels,
    relate_extents,
)
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    x, out = s.axes("x"), s.axes("out")
    relate_channels(s, x[1], out[1])
    if s.policy == "down2":
        s.equal(x[2], 2 * out[2], "the height, which down2 halves,")
        s.equal(x[3], 2 * out[3], "the width, which down2 halves,")
    else:
        relate_extents(s, x[2:], out[2:])


@declare(
    "conv",
    identity="conv2d",
    category="convolution",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    shape_text=f"{SHAPE_TEXT} The policy `down2` demands `in = 2*out`.",
    args=convolution_args("pair"),
    positional=("out_channels", "kernel_size"),
    policies={
        "down2": Policy(
            "spatial.down2@1",
            {"kernel_size": 4, "stride": 2, "padding": 1, "dilation": 1, "groups": 1},
        ),
        "same3": Policy(
            "spatial.same3@1", {"kernel_size": 3, "stride": 1, "padding": 1, "dilation": 1}
        ),
    },
    relation=_relation,
    examples=[
        Example(
            "conv(8, kernel_size=3, padding=1)", ("B", 3, 8, 8), note="Keeps the image's size."
        ),
        Example('conv(policy="down2")', ("B", 3, 8, 8), ("B", 6, 4, 4), "The channels are solved."),
        Example(
            'conv(kernel_size=3, stride=2, padding="same", groups="depthwise")',
            ("B", 4, 7, 6),
            note="One filter for each channel.",
        ),
        Example(
            'conv(2, kernel_size=(3, 5), padding=..., padding_mode="reflect")',
            ("B", 1, 6, 6),
            ("B", 2, 6, 6),
            "The padding is solved.",
        ),
    ],
)
def conv(args: Args, x: Tensor) -> Tensor:
    """Convolves an image with learnt kernels.

    This is a cross-correlation, as in PyTorch. The state is
    `weight [out_channels, in_channels / groups, kh, kw]` and `bias [out_channels]`, which start
    uniform within `±1/sqrt(f)`, where `f` is the size of one kernel. Gradients reach the input, the
    weight and the bias.

    Training and eval are alike, except that `spectral_norm` refines its estimate only in training,
    as it does for `linear`.
    """
    return convolve(args, x)
