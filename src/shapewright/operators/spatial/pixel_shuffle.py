"""The `pixel_shuffle` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    factor = s["upscale_factor"]
    s.equal(s["H_out"], s["H_in"] * factor, "the height of the result")
    s.equal(s["W_out"], s["W_in"] * factor, "the width of the result")
    s.equal(s["C_in"], s["C_out"] * factor * factor, "the number of input channels")


@declare(
    "pixel_shuffle",
    category="spatial",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    shape_text="With `r = upscale_factor`: `C_in = C_out*r*r`, and on each axis `out = in * r`.",
    args={"upscale_factor": Arg(int, min=1, help="How many times larger each axis becomes.")},
    positional=("upscale_factor",),
    relation=_relation,
    examples=[
        Example(
            "conv(kernel_size=3, padding=1)\npixel_shuffle(2)",
            ("B", 2, 4, 4),
            ("B", 3, 8, 8),
            "A sub-pixel convolution, whose channels are solved.",
        )
    ],
)
def pixel_shuffle(args: Args, x: Tensor) -> Tensor:
    """Moves channels into blocks of pixels.

    `out[c, h*r + i, w*r + j] = x[c*r*r + i*r + j, h, w]`. The gradient is moved back the same way.
    Training and eval are alike.
    """
    factor = args.upscale_factor
    blocks = x.unflatten(1, (-1, factor, factor)).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(*blocks.shape[:2], x.shape[2] * factor, x.shape[3] * factor)
