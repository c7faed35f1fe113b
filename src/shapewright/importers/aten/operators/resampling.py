"""Resizing images, and reading them at points that are data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.aten.operands import pulled_back
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.values import Value, conform, unsupported
from shapewright.ir.composites.resampling import whole_factor
from shapewright.tensor import Tensor

_RESIZING = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "upsample_bicubic2d": "cubic",
}


@operator(*(f"{name}.vec" for name in _RESIZING))
def resize(x: Value, size: Sequence[Size] | None, *options: Any, node: Site) -> Tensor:
    """Where the ratio is not whole, PyTorch rounds positions in ways that its decomposition has."""
    mode, scales, extents = _RESIZING[node.name], options[-1] or [], x.shape[2:]
    size = size or [extent * int(scale) for extent, scale in zip(extents, scales, strict=True)]
    is_whole = None not in map(whole_factor, extents, size)
    if (
        any(scale % 1 for scale in scales)
        or not x.tensor.dtype.is_float
        or not (is_whole or mode != "nearest")
    ):
        raise unsupported("this ratio or dtype")
    is_aligned = mode != "nearest" and options[0]
    return tensor.resize(x.tensor, size=tuple(size), mode=mode, align_corners=is_aligned)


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
