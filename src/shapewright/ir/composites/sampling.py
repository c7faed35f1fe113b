"""Reading an image at points that are data."""

from __future__ import annotations

from typing import NamedTuple

from shapewright.dims import MAX_SIZE, Size, clamp
from shapewright.ir.composites.arithmetic import floor, round_even
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.resampling import interpolation_weights
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, contract, full, maximum, minimum, stack, where


class _Taps(NamedTuple):
    """The cells of one axis that each point reads, along a new last axis."""

    cells: Tensor
    weights: Tensor
    inside: Tensor


@composite(multiply_adds=lambda *_, **__: 0)
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool = False
) -> Tensor:
    """Interpolate `x` `[B, C, H, W]` at `grid` `[B, OH, OW, 2]`, which spans it from -1 to 1."""
    require(
        x.rank == grid.rank == 4 and (grid.shape[0], grid.shape[3]) == (x.shape[0], 2),
        f"the grid {grid} does not fit {x}",
    )
    require(mode in ("nearest", "bilinear", "bicubic"), f"there is no mode {mode}")
    require(padding_mode in ("zeros", "border", "reflection"), f"there is no mode {padding_mode}")
    batch, _, height, width = x.shape
    rows = _taps(grid[..., 1], height, mode, padding_mode, align_corners)
    columns = _taps(grid[..., 0], width, mode, padding_mode, align_corners)

    # One gather of whole pixels gives [B, OH, OW, row tap, column tap, C].
    images = arange(batch).reshape(batch, 1, 1, 1, 1) * height
    pixels = (images + rows.cells[..., None]) * width + columns.cells[..., None, :]
    values = x.moveaxis(1, 3).flatten(0, 2).gather(pixels)
    if padding_mode == "zeros":
        inside = rows.inside[..., None] & columns.inside[..., None, :]
        values = where(inside[..., None], values, 0)
    weights = rows.weights[..., None] * columns.weights[..., None, :]
    return contract(values, weights[..., None], [3, 4]).moveaxis(3, 1)


def _taps(point: Tensor, extent: Size, mode: str, padding_mode: str, aligned: bool) -> _Taps:
    pixel = (point + 1) * (extent - 1) / 2 if aligned else ((point + 1) * extent - 1) / 2
    if mode != "bicubic":
        pixel = _brought_inside(pixel, extent, padding_mode, aligned)
    if mode == "nearest":
        cells, weights = round_even(pixel)[..., None], full((*pixel.shape, 1), 1, pixel.dtype)
    else:
        below = floor(pixel)
        by_offset = interpolation_weights(pixel - below, mode.removeprefix("bi"))
        cells = below[..., None] + (arange(len(by_offset), pixel.dtype) + min(by_offset))
        weights = stack(list(by_offset.values()), pixel.rank)
    if mode == "bicubic":
        cells = _brought_inside(cells, extent, padding_mode, aligned)
    # Clamping the integers too lets the compiler prove that every read is in bounds.
    safe = minimum(maximum(_clipped(cells, extent).detach().cast(DType.I64), 0), extent - 1)
    return _Taps(safe, weights, (cells > -1) & (cells < extent))


def _brought_inside(pixel: Tensor, extent: Size, padding_mode: str, aligned: bool) -> Tensor:
    if padding_mode == "zeros":
        return pixel
    if padding_mode == "reflection":
        mirror, span = (0.0, clamp(extent - 1, 1, MAX_SIZE)) if aligned else (-0.5, extent)
        distance = abs(pixel - mirror)
        rest = distance - floor(distance / (2 * span)) * (2 * span)
        pixel = where(rest < span, rest, -rest + 2 * span) + mirror
    return _clipped(pixel, extent)


def _clipped(pixel: Tensor, extent: Size) -> Tensor:
    """As in PyTorch, NaN becomes 0, and no gradient passes at either end."""
    return where(pixel > 0, where(pixel < extent - 1, pixel, extent - 1), 0)
