"""The `conv3d` operator."""

from shapewright.operators import Args, Example, Shapes, declare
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
    relate_extents(s, x[2:], out[2:])


@declare(
    "conv3d",
    category="convolution",
    shape="x[B, C_in, D_in, H_in, W_in] -> out[B, C_out, D_out, H_out, W_out]",
    shape_text=SHAPE_TEXT,
    args=convolution_args("triple"),
    positional=("out_channels", "kernel_size"),
    relation=_relation,
    examples=[
        Example("conv3d(4, 3, padding=1)", ("B", 1, 4, 5, 5), note="Keeps the volume's size."),
        Example(
            'conv3d(2, (1, 3, 3), stride=(1, 2, 2), padding="same")',
            ("B", 3, "T", 6, 6),
            note="Shrinks each frame of a clip.",
        ),
    ],
)
def conv3d(args: Args, x: Tensor) -> Tensor:
    """Convolves a volume with learnt kernels.

    The state is `weight [out_channels, in_channels / groups, kd, kh, kw]` and
    `bias [out_channels]`. Initial values, gradients and the two modes are as for `conv`.
    """
    return convolve(args, x)
