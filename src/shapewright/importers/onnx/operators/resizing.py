"""Resize and Upsample. Positions are exact fractions, so that no rounding picks the wrong cell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.onnx.operators.quantized import to_codes
from shapewright.importers.onnx.operators.shapes import distinct_axes
from shapewright.importers.onnx.operators.sliding import MOST_SPATIAL_AXES
from shapewright.importers.onnx.table import operator
from shapewright.importers.slicing import with_size
from shapewright.importers.values import (
    Value,
    at_most,
    equal,
    fixed,
    invalid,
    is_empty,
    unsupported,
)
from shapewright.tensor import DType, Tensor, arange, maximum, minimum, scalar, where

_CROP = "tf_crop_and_resize"
_WHOLE = Fraction(0), Fraction(1)
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_SCALED_CROP = "cropping by scales"


class _Axis(NamedTuple):
    """An axis goes from `old` cells to `new`. The scale is `up / down`, which `new` rounds."""

    old: Size
    new: Size
    up: Size
    down: Size
    crop: tuple[Fraction, Fraction] = _WHOLE


@dataclass(frozen=True)
class _Method:
    mode: str
    coordinates: str
    rounding: str
    cubic_a: float = -0.75
    excludes_outside: bool = False
    antialiases: bool = False
    filler: float = 0

    def resized(self, x: Tensor, number: int, axis: _Axis) -> Tensor:
        if axis.up == axis.down and axis.crop == _WHOLE:
            return x
        if 2 <= number < x.rank <= 2 + MOST_SPATIAL_AXES and self._suits_composite(axis):
            size = with_size(x.shape, number, axis.new)[2:]
            is_aligned = self.coordinates == "align_corners"
            return tensor.resize(x, size=size, mode=self.mode, align_corners=is_aligned)
        rows, (points, unit) = x.moveaxis(number, 0), self._points(axis)
        if self.mode == "nearest":
            result = rows.gather(clamped(self._nearest(points, unit), axis.old))
        else:
            result = self._interpolated(rows, points, unit, axis)
        if self.coordinates == _CROP:
            is_inside = (points >= 0) & (points <= (axis.old - 1) * unit)
            result = where(is_inside.unflatten(0, _column(rows, axis.new)), result, self.filler)
        return result.moveaxis(0, number)

    def _suits_composite(self, axis: _Axis) -> bool:
        if axis.new * axis.down != axis.old * axis.up:
            return False
        is_centred = self.coordinates in _CENTRED and at_most(2, axis.new)
        if self.mode == "nearest":
            if self.rounding == "floor":
                return self.coordinates == "asymmetric"
            is_whole = isinstance(axis.old, int) and axis.new % axis.old == 0
            return is_centred and self.rounding != "ceil" and (is_whole or axis.down == 1)
        is_plain = self.cubic_a == -0.75 and not (self.excludes_outside or self.antialiases)
        return is_plain and (is_centred or self.coordinates == "align_corners")

    def _points(self, axis: _Axis) -> tuple[Tensor, Size]:
        """Where each new cell lies among the old, as numerators and their denominator."""
        old, new, up, down, (start, end) = axis
        cells = arange(new)
        match self.coordinates:
            case "asymmetric":
                return cells * down, up
            case "tf_half_pixel_for_nn":
                return (cells * 2 + 1) * down, 2 * up
            case "align_corners" | "pytorch_half_pixel" if equal(new, 1):
                return cells, 1
            case "align_corners":
                return cells * (old - 1), new - 1
            case "half_pixel" | "pytorch_half_pixel":
                return (cells * 2 + 1) * down - up, 2 * up
            case "half_pixel_symmetric":
                return (cells * 2 + (1 - new)) * down + (old - 1) * up, 2 * up
            case "tf_crop_and_resize":
                unit = math.lcm(start.denominator, end.denominator)
                first, last = int(start * unit), int(end * unit)
                if equal(new, 1):
                    return cells + (first + last) * (old - 1), 2 * unit
                return (cells * (last - first) + first * (new - 1)) * (old - 1), unit * (new - 1)
        raise invalid(f"there is no coordinate_transformation_mode {self.coordinates!r:.40}")

    def _nearest(self, points: Tensor, unit: Size) -> Tensor:
        added = {
            "floor": 0,
            "ceil": 2 * unit - 1,
            "round_prefer_floor": unit - 1,
            "round_prefer_ceil": unit,
        }
        if self.rounding not in added:
            raise invalid(f"there is no nearest_mode {self.rounding!r:.40}")
        return (points * 2 + added[self.rounding]) // (2 * unit)

    def _interpolated(self, rows: Tensor, points: Tensor, unit: Size, axis: _Axis) -> Tensor:
        radius = reach = _RADII[self.mode]
        while self.antialiases and not at_most(radius * axis.down, reach * axis.up):
            reach *= 2
        cells = points // unit + (arange(2 * reach)[:, None] + (1 - reach))
        distance = abs((cells * unit - points).cast(rows.dtype)) / unit
        if reach > radius:
            distance *= scalar(axis.up, rows.dtype) / axis.down
        weights = maximum(1 - distance, 0) if self.mode == "linear" else self._cubic(distance)
        if self.excludes_outside:
            weights = where((cells >= 0) & (cells < axis.old), weights, 0)
        if self.excludes_outside or reach > radius:
            weights /= weights.sum(0)
        taps = rows.gather(clamped(cells, axis.old))
        return (taps * weights.unflatten(1, _column(rows, axis.new))).sum(0)

    def _cubic(self, distance: Tensor) -> Tensor:
        """Keys' kernel."""
        near = (distance * (self.cubic_a + 2) - (self.cubic_a + 3)) * distance**2 + 1
        far = (distance - 1) * (distance - 2) ** 2 * self.cubic_a
        return where(distance < 1, near, where(distance < 2, far, 0))


def clamped(cells: Tensor, extent: Size) -> Tensor:
    """The nearest cells that an axis has."""
    return minimum(maximum(cells, 0), extent - 1)


def _column(rows: Tensor, count: Size) -> list[Size]:
    return [count, *[1] * (rows.rank - 1)]


def _fraction(number: float) -> Fraction:
    """The fraction that a float32 stands for, such as 7/10 for 0.699999988."""
    return Fraction(number).limit_denominator(2**20)


def _by_scale(old: Size, scale: float) -> _Axis:
    if not 2**-20 <= scale < math.inf:
        raise invalid(f"the scale {scale} is out of range")
    ratio = _fraction(scale)
    up, down = ratio.as_integer_ratio()
    if scale >= ratio * (1 - Fraction(1, 2**25)):
        return _Axis(old, old * up // down, up, down)
    # ONNX Runtime multiplies in float32, and this scale leaves some products short of a whole one.
    return _Axis(old, int(np.float32(scale) * np.float32(fixed(old))), up, down)


def _by_sizes(extents: Sequence[Size], sizes: Sequence[Size], policy: str) -> list[_Axis]:
    pairs = list(zip(extents, sizes, strict=True))
    if policy == "stretch":
        return [_Axis(old, new, new, old) for old, new in pairs]
    if policy not in ("not_larger", "not_smaller"):
        raise invalid(f"there is no keep_aspect_ratio_policy {policy!r:.40}")
    ratios = [Fraction(fixed(new), fixed(old)) for old, new in pairs]
    up, down = (min(ratios) if policy == "not_larger" else max(ratios)).as_integer_ratio()
    return [_Axis(old, (2 * old * up + down) // (2 * down), up, down) for old in extents]


def _resized(x: Value, axes: dict[int, _Axis], method: _Method) -> Value:
    if method.mode not in _RADII:
        raise invalid(f"there is no mode {method.mode!r:.40}")
    shape = [axes[k].new if k in axes else size for k, size in enumerate(x.shape)]
    if is_empty(shape):
        return Value.empty(shape, x.dtype)
    result = x.tensor
    if is_rounded := method.mode != "nearest" and not result.dtype.is_float:
        result = result.cast(DType.F32 if x.dtype.itemsize == 1 else DType.F64)
    for number, axis in axes.items():
        rounding = method.rounding or ("floor" if at_most(axis.down, axis.up) else "ceil")
        result = replace(method, rounding=rounding).resized(result, number, axis)
    return to_codes(result, None, x.dtype) if is_rounded else Value.rounded(result, x.dtype)


@operator("Upsample", "Resize")
def upsample(x: Value, scales: Value, *, mode: str) -> Value:
    """These leave the rounding open. ONNX Runtime's is down to enlarge, and up to shrink."""
    pairs = zip(x.shape, scales.array().tolist(), strict=True)
    axes = {k: _by_scale(old, scale) for k, (old, scale) in enumerate(pairs)}
    return _resized(x, axes, _Method(mode.removeprefix("bi"), "asymmetric", ""))


@operator("Resize", since=11, limits=_SCALED_CROP)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: tuple[int, ...] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    named = distinct_axes(x, axes or range(x.rank))
    extents, is_crop = [x.shape[k] for k in named], coordinate_transformation_mode == _CROP
    scales, sizes = (None if each and each.is_empty else each for each in (scales, sizes))
    if sizes and not scales:
        changes = _by_sizes(extents, sizes.sizes(), keep_aspect_ratio_policy)
    elif sizes or not scales:
        raise invalid("it needs either scales or sizes")
    elif is_crop:
        raise unsupported(_SCALED_CROP)  # The schema and ONNX Runtime give different shapes.
    else:
        changes = [_by_scale(*pair) for pair in zip(extents, scales.array().tolist(), strict=True)]
    if is_crop and roi and not roi.is_empty:
        boxes = roi.array().reshape(2, len(named)).T.tolist()
        changes = [
            each._replace(crop=(_fraction(start), _fraction(end)))
            for each, (start, end) in zip(changes, boxes, strict=True)
        ]
    method = _Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
        extrapolation_value if x.tensor.dtype.is_float else int(extrapolation_value),
    )
    return _resized(x, dict(zip(named, changes, strict=True)), method)
