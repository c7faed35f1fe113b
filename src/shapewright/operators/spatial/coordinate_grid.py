"""The `coordinate_grid` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import DType, Tensor, arange, computed_buffer, stack


def _ramp(count: int) -> Tensor:
    return (arange(count, DType.F32) * 2 - (count - 1)) / (count - 1)


@declare(
    "coordinate_grid",
    category="spatial",
    shape="x[B, ...]:any -> out[B, H, W, 2]",
    shape_text="The input gives only the batch.",
    args={
        "height": Arg(int, min=2, dim="H", help="Rows of the grid."),
        "width": Arg(int, min=2, dim="W", help="Columns of the grid."),
    },
    positional=("height", "width"),
    examples=[
        Example(
            "offsets = linear()\nadd(reshape(offsets, 3, 4, 2), coordinate_grid(x, 3, 4))",
            ("B", 5),
            note="Learnt offsets from a regular grid, ready for `grid_sample`.",
        )
    ],
)
def coordinate_grid(args: Args, x: Tensor) -> Tensor:
    """Gives the coordinates of a regular grid, from -1 to 1 on both axes.

    Entry `(i, j)` is `(-1 + 2*j/(width - 1), -1 + 2*i/(height - 1))`: the horizontal one comes
    first, as `grid_sample` expects. The values are the buffer `grid [1, height, width, 2]`. There
    is no gradient, and training and eval are alike.
    """
    shape = (1, args.height, args.width)
    across, down = _ramp(args.width), _ramp(args.height).unsqueeze(1)
    grid = computed_buffer("grid", stack([across.expand(shape), down.expand(shape)], 3))
    return grid.expand(x.shape[0], *grid.shape[1:])
