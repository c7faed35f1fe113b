"""Resizing images, and reading them at points that are data."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.aten.operands import exact_ratio, pulled_back
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.values import Value, conform, unsupported
from shapewright.ir.composites.resampling import interpolated, whole_factor
from shapewright.tensor import DType, Tensor, arange, floor, minimum, scalar, where

_RESIZING = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "upsample_bicubic2d": "cubic",
}
# PyTorch's kernels ignore the scale of an axis whose size comes out at these multiples of the old.
_IGNORING_SCALES = {"linear": (1,), "nearest2d": (1, 2)}


@operator(*(f"{name}.vec" for name in _RESIZING))
def resize(x: Value, size: Sequence[Size] | None, *options: Any, node: Site) -> Tensor:
    """Where the ratio is not whole, PyTorch rounds positions in ways that its decomposition has.

    That computes with sizes as floats, so it serves only those that are fixed.
    """
    mode, scales, extents = _RESIZING[node.name], options[-1] or [], x.shape[2:]
    size = size or list(map(_scaled, extents, scales))
    is_whole = None not in map(whole_factor, extents, size)
    is_rounded = any(scale % 1 for scale in scales) or (mode == "nearest" and not is_whole)
    is_fixed = all(isinstance(each, int) for each in (*extents, *size))
    multiples = _IGNORING_SCALES.get("nearest2d" if "nearest2d" in node.name else mode, ())
    is_ignored = any(
        new == old * k for old, new in zip(extents, size, strict=True) for k in multiples
    )
    if (is_rounded and is_fixed and not (scales and is_ignored)) or not x.tensor.dtype.is_float:
        raise unsupported("this ratio or dtype")
    is_aligned = mode != "nearest" and options[0]
    if is_aligned or not is_rounded:
        return tensor.resize(x.tensor, size=tuple(size), mode=mode, align_corners=is_aligned)
    result = x.tensor
    for axis, (new, scale) in enumerate(zip_longest(size, scales), 2):
        rows = _resampled(result.moveaxis(axis, 0), new, scale, mode, multiples)
        result = rows.moveaxis(0, axis)
    return result


def _scaled(extent: Size, scale: float) -> Size:
    if isinstance(extent, int):
        return int(extent * scale)
    if not (ratio := exact_ratio(scale)):
        raise unsupported(f"the scale {scale} of an axis that varies")
    return extent * ratio[0] // ratio[1]


def _resampled(
    x: Tensor, new: Size, scale: float | None, mode: str, multiples: Sequence[int]
) -> Tensor:
    """Along axis 0. As in PyTorch, positions are floats, and follow the `scale` if there is one."""
    old, dtype = x.shape[0], DType.F32 if mode == "nearest" else x.dtype
    step = scalar(1 / scale, dtype) if scale else scalar(old, dtype) / scalar(new, dtype)
    for k in multiples:
        step = where(tensor.equal(scalar(new, DType.I64), scalar(old * k, DType.I64)), 1 / k, step)
    if mode == "nearest":
        return x.gather(minimum((arange(new, dtype) * step).cast(DType.I64), old - 1))
    points = (arange(new, dtype) + 0.5) * step - 0.5
    cells = floor(points)
    return interpolated(x, cells.cast(DType.I64), points - cells, mode)


@operator("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Value, grid: Value, mode: int, padding_mode: int, align_corners: bool) -> Tensor:
    return tensor.grid_sample(
        x.tensor,
        conform(grid.tensor, [x.shape[0], *[None] * (grid.rank - 1)]),
        mode=("bilinear", "nearest", "bicubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding_mode],
        align_corners=align_corners,
    )


@operator("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(g: Value, x: Value, grid: Value, *options: Any) -> list[Tensor]:
    return pulled_back(lambda x, grid: grid_sample(x, grid, *options[:-1]), g, x, grid)
