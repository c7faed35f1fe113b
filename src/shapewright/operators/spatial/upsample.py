"""The `upsample` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.spatial._resizing import ALIGN_CORNERS, check_alignment, resample
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.equal(s["H_out"], s["H_in"] * s["scale_factor"], "the height of the result")
    s.equal(s["W_out"], s["W_in"] * s["scale_factor"], "the width of the result")


@declare(
    "upsample",
    category="spatial",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    shape_text="On each axis, `out = in * scale_factor`.",
    args={
        "scale_factor": Arg(int, 2, min=1, help="How many times larger each axis becomes."),
        "mode": Arg(
            str, "nearest", choices=("nearest", "bilinear", "bicubic"), help="How to interpolate."
        ),
        "align_corners": ALIGN_CORNERS,
    },
    positional=("scale_factor",),
    check=check_alignment,
    relation=_relation,
    examples=[
        Example("upsample()", ("B", 3, "H", "W"), note="Repeats each pixel 2x2 times."),
        Example('upsample(3, mode="bilinear")', ("B", 2, 3, 4), note="A smooth enlargement."),
        Example(
            'upsample(..., mode="bicubic", align_corners=True)',
            ("B", 1, 3, 3),
            ("B", 1, 6, 6),
            "The factor is solved.",
        ),
    ],
)
def upsample(args: Args, x: Tensor) -> Tensor:
    """Enlarges an image by a whole factor.

    With `f = scale_factor`, `nearest` copies input `o // f` to output `o`. The other modes sample
    at `(o + 0.5)/f - 0.5`, or with `align_corners` at `o*(in - 1)/(out - 1)`, and repeat the edge
    beyond the image. `bilinear` weighs two cells on each axis. `bicubic` weighs four, by Keys'
    kernel with `A = -0.75`.

    A pixel receives the gradient of each output that read it, times its weight there. Training and
    eval are alike.
    """
    return resample(args, x, [extent * args.scale_factor for extent in x.shape[2:]])
