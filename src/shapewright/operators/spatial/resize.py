"""The `resize` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import SPATIAL_NAMES
from shapewright.operators.spatial._resizing import ALIGN_CORNERS, check_alignment, resample
from shapewright.tensor import Tensor

_AXES_OF_MODE = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def _check(args: Args) -> str | None:
    count = len(args.size)
    if count > 3:
        return f"size has {count} entries, but there are at most three spatial axes"
    if count > 1 and (axes := _AXES_OF_MODE.get(args.mode, count)) != count:
        return f'size has {count} entries, but mode="{args.mode}" takes {axes}'
    return check_alignment(args)


def _relation(s: Shapes) -> None:
    size = s["size"]
    count = len(size) if len(size) > 1 else _AXES_OF_MODE.get(s["mode"]) or s.rank("x", "out") - 2
    if count not in SPATIAL_NAMES:
        s.refute_rank("x" if s.has_rank("x") else "out", *((">=", 3) if count < 1 else ("<=", 5)))
    x, out = s.axes("x", count + 2), s.axes("out", count + 2)
    s.equal(out[0], x[0], "the batch")
    s.equal(out[1], x[1], "the number of channels of the result")
    wanted = size * count if len(size) == 1 else size
    for what, extent, value in zip(SPATIAL_NAMES[count], out[2:], wanted, strict=False):
        s.equal(extent, value, f"the {what} of the result")
    s.record("size", out[2:])


@declare(
    "resize",
    category="spatial",
    shape="x -> out",
    shape_text="`[B, C, ...]` with one to three more axes, which become `size`. The input's "
    "extents on those axes do not follow from the result.",
    args={
        "size": Arg(
            "ints",
            (),
            min=1,
            symbolic=True,
            help="The new extents; one value serves for every axis. If left out, they are solved.",
        ),
        "mode": Arg(
            str,
            "nearest",
            choices=("nearest", *_AXES_OF_MODE),
            help="How to interpolate. `linear` is for signals and `trilinear` for volumes.",
        ),
        "align_corners": ALIGN_CORNERS,
    },
    positional_rest="size",
    check=_check,
    relation=_relation,
    examples=[
        Example('resize(5, 8, mode="bilinear")', ("B", 3, 7, 6), note="Any ratio on each axis."),
        Example(
            "max_pool(2)\nadd(x, resize())",
            ("B", 2, "H", "W"),
            note="Back to the size of a skip connection, odd or even.",
        ),
        Example('resize(9, mode="linear", align_corners=True)', ("B", 2, "T"), note="A signal."),
    ],
)
def resize(args: Args, x: Tensor) -> Tensor:
    """Resamples a signal, an image or a volume to a given size.

    `nearest` copies input `o*in // out` to output `o`, in exact integers. The other modes sample at
    `(o + 0.5)*in/out - 0.5`, or with `align_corners` at `o*(in - 1)/(out - 1)`, with the weights of
    `upsample`. Shrinking does not filter, so use `adaptive_avg_pool` where aliasing matters.

    A cell receives the gradient of each output that read it, times its weight there. Training and
    eval are alike.
    """
    return resample(args, x, args.size)
