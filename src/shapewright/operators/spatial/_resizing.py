"""What `upsample` and `resize` share."""

from collections.abc import Sequence

from shapewright.dims import Size
from shapewright.operators import Arg, Args
from shapewright.tensor import Tensor, resize

ALIGN_CORNERS = Arg(
    bool, False, help="Match the centres of the end cells, not their outer edges. Not for nearest."
)


def check_alignment(args: Args) -> str | None:
    if args.mode == "nearest" and args.align_corners:
        return 'align_corners is for the modes that interpolate, not for "nearest"'
    return None


def resample(args: Args, x: Tensor, size: Sequence[Size]) -> Tensor:
    kernel = args.mode.removeprefix("bi").removeprefix("tri")
    return resize(x, size=tuple(size), mode=kernel, align_corners=args.align_corners)
