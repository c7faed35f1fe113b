"""Reading an image at points that are data."""

from __future__ import annotations

from functools import reduce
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
    """Interpolate `x` `[B, C, H, W]` at `grid` `[B, OH, OW, 2]`, which spans it from -1 to 1.

    Any other number of spatial axes works alike. A point names the last of them first.
    """
    rank = x.rank - 2
    require(
        x.rank == grid.rank > 2 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], rank),
        f"the grid {grid} does not fit {x}",
    )
    require(mode in ("nearest", "bilinear", "bicubic"), f"there is no mode {mode}")
    require(padding_mode in ("zeros", "border", "reflection"), f"there is no mode {padding_mode}")
    axes = []
    for k, extent in enumerate(x.shape[2:]):
        taps = _taps(grid[..., rank - 1 - k], extent, mode, padding_mode, align_corners)
        spread = (*(1,) * k, taps.cells.shape[-1], *(1,) * (rank - 1 - k))
        axes.append(_Taps(*(each.unflatten(-1, spread) for each in taps)))

    # One gather of whole pixels gives [B, OH, OW, row tap, column tap, C].
    pixels = arange(x.shape[0]).reshape(x.shape[0], *(1,) * (2 * rank))
    for extent, taps in zip(x.shape[2:], axes, strict=True):
        pixels = pixels * extent + taps.cells
    values = x.moveaxis(1, -1).flatten(0, rank).gather(pixels)
    if padding_mode == "zeros":
        inside = reduce(Tensor.__and__, (each.inside for each in axes))
        values = where(inside[..., None], values, 0)
    weights = reduce(Tensor.__mul__, (each.weights for each in axes))
    return contract(values, weights[..., None], range(-1 - rank, -1)).moveaxis(-1, 1)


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
