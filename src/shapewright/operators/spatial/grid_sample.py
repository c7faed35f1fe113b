"""The `grid_sample` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "grid_sample",
    category="spatial",
    shape="x[B, C, H, W], grid[B, OH, OW, 2] -> out[B, C, OH, OW]",
    shape_text="H and W do not follow from the result.",
    args={
        "mode": Arg(
            str, "bilinear", choices=("bilinear", "nearest", "bicubic"), help="How to interpolate."
        ),
        "padding_mode": Arg(
            str, "zeros", choices=("zeros", "border", "reflection"), help="What lies outside."
        ),
        "align_corners": Arg(
            bool, False, help="-1 and 1 are the centres of the end pixels, not their outer edges."
        ),
    },
    examples=[
        Example(
            "grid_sample(image, grid)",
            {"image": ("B", 3, 5, 6), "grid": ("B", 4, 4, 2)},
            note="Warps an image.",
        ),
        Example(
            'grid_sample(x, coordinate_grid(3, 3), mode="bicubic", padding_mode="reflection")',
            ("B", 2, "H", "W"),
            note="Nine samples from an image of any size.",
        ),
    ],
)
def grid_sample(args: Args, x: Tensor, grid: Tensor) -> Tensor:
    """Reads an image at the points of a grid.

    A point is (horizontal, vertical). On an axis of `n` pixels, the value `g` is pixel
    `((g + 1)*n - 1)/2`, or `(g + 1)*(n - 1)/2` with `align_corners`. `nearest` rounds half to even.
    `bicubic` uses Keys' kernel with `A = -0.75`.

    `zeros` reads 0 outside the image, `border` moves a point to the nearest edge, and `reflection`
    mirrors it at -1 and 1. `bicubic` applies that rule to each of its 16 taps, not to the point.

    Gradients reach the image and, except with `nearest`, the grid. Training and eval are alike.
    """
    return tensor.grid_sample(
        x, grid, mode=args.mode, padding_mode=args.padding_mode, align_corners=args.align_corners
    )
