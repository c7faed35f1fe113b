"""Operators that read an image at points that are data, and the grids of such points."""

from __future__ import annotations

import math
from typing import NamedTuple

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.onnx.operators.convolution import conv
from shapewright.importers.onnx.operators.resizing import clamped
from shapewright.importers.onnx.operators.sliding import Ints, Window
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, conform, fixed, invalid, is_empty, unsupported
from shapewright.tensor import DType, Tensor, arange, floor, maximum, minimum, scalar, stack, where

_MODES = {"linear": "bilinear", "cubic": "bicubic"}


@operator("GridSample", limits="interpolating integers")
def grid_sample(
    x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    if not x.tensor.dtype.is_float:
        raise unsupported("interpolating integers")
    points = conform(grid.tensor, [x.shape[0], *[None] * (x.rank - 2), x.rank - 2])
    return tensor.grid_sample(
        x.tensor,
        points.cast(x.tensor.dtype),
        mode=_MODES.get(mode, mode),
        padding_mode=padding_mode,
        align_corners=bool(align_corners),
    )


@operator("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int) -> Value | Tensor:
    """Its function body squeezes away a batch of one, and gives NaN for an aligned lone cell."""
    if len(sizes := size.sizes()) not in (4, 5):
        raise invalid(f"it needs the 4 or 5 sizes of images or volumes, not {len(sizes)}")
    batch, _, *extents = sizes
    rank = len(extents)
    matrices = conform(theta.tensor, [batch, rank, rank + 1])
    if is_empty([batch, *extents]):
        return Value.empty([batch, *extents, rank], theta.dtype)
    columns = matrices.unflatten(1, [*[1] * rank, rank])
    grid = columns[..., rank]
    for k, extent in enumerate(reversed(extents)):
        from_centre = (_along(extent, -2 - k) * 2 + (1 - extent)).cast(grid.dtype)
        span = maximum(scalar(extent - bool(align_corners), grid.dtype), 1)
        grid += columns[..., k] * (from_centre / span)
    return grid


@operator("DeformConv", limits="over three spatial axes")
def deform_conv(
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> Tensor:
    """What each tap samples becomes a channel, and a convolution of single cells sums those."""
    filters, rank = conform(weight.tensor, list(map(fixed, weight.shape))), x.rank - 2
    size = kernel_shape or list(map(fixed, filters.shape[2:]))
    window, taps = Window.of(rank, size, strides, dilations, pads), math.prod(size)
    image = conform(x.tensor, [None, filters.shape[1] * group, *[None] * rank])
    batch, channels, *extents = image.shape
    positions = window.over(image).shape[2 : x.rank]
    shifts = conform(offsets.tensor, [batch, offset_group * taps * rank, *positions])
    shifts = shifts.reshape(batch * offset_group, *size, rank, *positions).moveaxis(1 + rank, 0)
    points = []
    for k, extent in enumerate(extents):
        start = _along(positions[k], k - rank) * window.stride[k] - window.padding[2 * k]
        cell = start + _along(size[k], k - 2 * rank) * window.dilation[k]
        points.append(((shifts[k] + cell.cast(shifts.dtype)) * 2 + 1) / extent - 1)
    grid = stack(points[::-1], -1).flatten(1, 1 + rank)
    images = image.reshape(batch * offset_group, channels // offset_group, *extents)
    sampled = tensor.grid_sample(images, grid, mode="bilinear", padding_mode="zeros")
    sampled = sampled.reshape(batch, offset_group, channels // offset_group, taps, *positions)
    if mask:
        gains = conform(mask.tensor, [batch, offset_group * taps, *positions])
        sampled *= gains.unflatten(1, [offset_group, 1, taps])
    filters = filters.reshape(filters.shape[0], -1, *[1] * rank)
    return conv(Value(sampled.flatten(1, 3)), Value(filters), bias, group=group)


def _along(count: Size, axis: int) -> Tensor:
    """0, 1, ... along an axis that is counted from the end."""
    return arange(count).reshape(count, *[1] * (-1 - axis))


class _Reads(NamedTuple):
    """The cells of one axis that each bin reads, as `[regions, bins, taps]`, with their weights."""

    cells: Tensor
    weights: Tensor


def _read(x: Value, images: Tensor, rows: _Reads, columns: _Reads) -> tuple[Tensor, Tensor]:
    """Values and weights, as `[regions, channels, rows, columns, row taps, column taps]`."""
    rows = _Reads(*(each[:, :, None, :, None] for each in rows))
    columns = _Reads(*(each[:, None, :, None, :] for each in columns))
    cells = rows.cells * x.tensor.shape[3] + columns.cells
    area = math.prod(x.tensor.shape[2:])
    pixels = images.cast(DType.I64)[:, None, None, None, None] * area + cells
    values = x.tensor.moveaxis(1, 3).flatten(0, 2).gather(pixels).moveaxis(5, 1)
    return values, (rows.weights * columns.weights)[:, None]


def _most(counts: Tensor) -> Size:
    """The greatest of these, and at least 1, as a size."""
    return Value(maximum(counts.cast(DType.I64).max(), 1)).sizes()[0]


@operator("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    images: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """The maximum is ONNX's: that of the weighted corners, and not of their sums."""
    if mode not in ("avg", "max") or x.rank != 4:
        raise invalid(f"it can't pool {x} in the mode {mode!r:.40}")
    is_centred = coordinate_transformation_mode == "half_pixel"
    boxes = conform(rois.tensor, [None, 4]) * spatial_scale - (0.5 if is_centred else 0)

    def reads(side: int, bins: int, extent: Size) -> _Reads:
        start, end = (boxes[:, k, None, None] for k in (side, side + 2))
        step = (end - start if is_centred else maximum(end - start, 1)) / bins
        count = (
            tensor.full(step.shape, sampling_ratio, step.dtype) if sampling_ratio else -floor(-step)
        )
        samples = arange(sampling_ratio or (1 if rois.is_empty else _most(count)), step.dtype)
        # A region that has fewer samples than the others repeats its last, which no mean counts.
        within = (minimum(samples, count - 1) + 0.5) * step / maximum(count, 1)
        points = start + arange(bins, step.dtype)[:, None] * step + within
        counts = (points >= -1) & (points <= extent) & ((samples if mode == "avg" else 0) < count)
        share = 1 / maximum(count, 1) if mode == "avg" else 1
        points = clamped(points, extent)
        below = floor(points)
        weights = [where(counts, each * share, 0) for each in (below + 1 - points, points - below)]
        cells = clamped(below.cast(DType.I64)[..., None] + arange(2), extent)
        return _Reads(cells.flatten(2), stack(weights, 3).flatten(2))

    rows, columns = (
        reads(1, output_height, x.tensor.shape[2]),
        reads(0, output_width, x.tensor.shape[3]),
    )
    values, weights = _read(x, conform(images.tensor, boxes.shape[:1]), rows, columns)
    return (values * weights).sum((4, 5)) if mode == "avg" else (values * weights).max((4, 5))


@operator("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float) -> Tensor:
    boxes = conform(rois.tensor, [None, 5])
    scaled = boxes[:, 1:] * spatial_scale
    corners = where(scaled < 0, -floor(0.5 - scaled), floor(scaled + 0.5))

    def reads(side: int, bins: int, extent: Size) -> _Reads:
        start, end = (corners[:, k, None, None] for k in (side, side + 2))
        step, numbers = maximum(end - start + 1, 1) / bins, arange(bins, start.dtype)[:, None]
        first = maximum(floor(numbers * step) + start, 0)
        stop = minimum(start - floor(-((numbers + 1) * step)), extent)
        cells = first + arange(1 if rois.is_empty else _most(stop - first), start.dtype)
        return _Reads(clamped(cells.cast(DType.I64), extent), (cells < stop).cast(start.dtype))

    (height, width), extents = pooled_shape, x.tensor.shape[2:]
    values, counts = _read(
        x, boxes[:, 0], reads(1, height, extents[0]), reads(0, width, extents[1])
    )
    return where(counts.max((4, 5)) > 0, where(counts > 0, values, -math.inf).max((4, 5)), 0)
