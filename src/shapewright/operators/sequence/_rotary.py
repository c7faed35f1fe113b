"""Rotary position embedding, for `rope` and the attentions that include it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from shapewright.dims import Size
from shapewright.operators import Arg, Shapes
from shapewright.tensor import DType, Tensor, arange, clamp, concat, positions, scalar

NO_GRID = (0, 0)

THETA = Arg(float, 10000.0, min=1.0, exclusive_min=True, help="Base of the rotary frequencies.")
SCALING = {
    "rope_scaling": Arg(
        str,
        "none",
        choices=("none", "linear", "ntk", "yarn", "llama3"),
        since="0.10.0",
        help="How the rotary frequencies are lowered for a longer context; see `rope`.",
    ),
    "rope_scale": Arg(
        float,
        1.0,
        min=0.0,
        exclusive_min=True,
        since="0.10.0",
        help="The factor by which `rope_scaling` stretches the context.",
    ),
}
GRID = Arg(
    "pair",
    NO_GRID,
    min=0,
    since="0.10.0",
    help="Rows and columns, if the tokens are a grid in row-major order.",
)


def grid_fault(grid: tuple[int, int]) -> str | None:
    if grid != NO_GRID and 0 in grid:
        return f"spatial_shape needs both rows and columns, not {grid}"
    return None


def fill_grid(s: Shapes, length: Size, grid: tuple[int, int]) -> None:
    s.equal(length, grid[0] * grid[1], "the number of tokens, which spatial_shape gives,")


def constrain_rotation(s: Shapes, length: Size, width: Size, grid: tuple[int, int]) -> None:
    """`length` tokens whose heads have this width can be rotated."""
    if grid == NO_GRID:
        s.divides(2, width, "the width of a rotated head")
    else:
        s.divides(4, width, "the width of a head that is rotated on a grid")
        fill_grid(s, length, grid)


@dataclass(frozen=True, slots=True)
class Rotation:
    """Turns pairs of a head's features by angles that grow with the token's position."""

    theta: float
    scaling: str
    scale: float
    grid: tuple[int, int]

    def __call__(self, heads: Tensor) -> Tensor:
        """Rotate `[..., T, h]`."""
        a, b = heads.chunk(2, -1)
        angles = self._angles(*heads.shape[-2:]).reshape(a.shape[-2:])
        cos, sin = angles.cos(), angles.sin()
        return concat([a * cos - b * sin, b * cos + a * sin], -1)

    def _angles(self, length: Size, width: Size) -> Tensor:
        at = positions(length=length)
        axes = [at] if self.grid == NO_GRID else [at // self.grid[1], at % self.grid[1]]
        frequencies = self._frequencies(width // (2 * len(axes)), length, width)
        return concat([each.cast(DType.F32).unsqueeze(1) * frequencies for each in axes], 1)

    def _frequencies(self, count: Size, length: Size, width: Size) -> Tensor:
        log_theta = math.log(self.theta)
        if self.scaling == "ntk":
            assert isinstance(width, int)
            log_theta += math.log(self.scale) * width / max(width - 2, 1)
        plain = (arange(count, DType.F32) / count * -log_theta).exp()
        slowed, wavelengths = plain / self.scale, math.tau / plain
        if self.scaling == "yarn":
            kept = clamp((1 - wavelengths / scalar(length)) * (32 / 31), low=0, high=1)
            return kept * plain + (1 - kept) * slowed
        if self.scaling == "llama3":
            ramp = clamp((wavelengths - 2048) / 6144, low=0, high=1)
            blend = ramp * ramp * (3 - 2 * ramp)
            return (1 - blend) * plain + blend * slowed
        return slowed if self.scaling == "linear" else plain
