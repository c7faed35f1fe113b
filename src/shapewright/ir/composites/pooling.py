"""Pooling over one to three axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapewright.dims import Size, ceil_div
from shapewright.ir.composites.arithmetic import equal
from shapewright.ir.composites.declaration import composite
from shapewright.ir.composites.spatial import (
    interleave,
    pairs_by_axis,
    region,
    sliding_windows,
    spatial_axes,
)
from shapewright.ir.errors import type_error
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, concat, full, minimum, where

_Ints = tuple[int, ...]
_Sizes = tuple[Size, ...]
_Margins = dict[int, tuple[Size, Size]]

_FEW_SPANS = 16  # Slices read faster than a gather, but each is a kernel to compile.


def window_margins(
    x: Tensor, size: _Ints, stride: _Ints, padding: _Sizes, ceil_mode: bool
) -> _Margins:
    """The padding that the windows need. Rounding up adds none that a whole window fits in."""
    spatial_axes(x, size=size, stride=stride)
    margins = pairs_by_axis(x, padding)
    for axis, (before, after) in margins.items() if ceil_mode else ():
        if not isinstance(after, int):
            raise type_error("with ceil_mode the padding can't vary")
        margins[axis] = before, max(after, min(after + stride[axis - 2], size[axis - 2]) - 1)
    return margins


def _taps(size: _Ints) -> range:
    return range(-len(size), 0)


class _Coverage:
    """Which windows cover each input cell, so that a gradient can be read and not scattered.

    Cell `q*stride + r` of a padded axis is tap `r + j*stride` of window `q - j`, for each of a few
    `j`. Tensors here have the axes `[batch, channels, *q, *r, *j]`.
    """

    def __init__(self, size: _Ints, stride: _Ints) -> None:
        self._stride = stride
        self._depths = tuple(map(ceil_div, size, stride))
        self.reach = tuple(depth * step for depth, step in zip(self._depths, stride, strict=True))

    def read(self, per_window: Tensor) -> Tensor:
        """For each cell, the values of its windows. Those that do not exist give 0."""
        halo = {axis: (depth - 1, depth - 1) for axis, depth in enumerate(self._depths, start=2)}
        ones = (1,) * len(halo)
        if set(self._depths) == {1}:
            return per_window.reshape(*per_window.shape, *ones, *ones)
        windows = sliding_windows(per_window.pad(halo), self._depths, ones)
        return windows.reshape(*windows.shape[: per_window.rank], *ones, *self._depths)

    def taps(self) -> list[Tensor]:
        """For each axis, which tap a cell is in each of its windows. Some may exceed the size."""
        rank = len(self._stride)
        return [
            _counter(step, k - 2 * rank) + (depth - 1 - _counter(depth, k - rank)) * step
            for k, (step, depth) in enumerate(zip(self._stride, self._depths, strict=True))
        ]

    def total(self, parts: Tensor, x: Tensor, padding: _Sizes) -> Tensor:
        """The gradient of `x`, from what each cell gets of each of its windows."""
        parts = parts.expand(*parts.shape[: x.rank], *self._stride, *self._depths)
        if set(self._depths) == {1}:
            cells = parts.reshape(parts.shape[: -len(self._depths)])
        else:
            cells = parts.sum(_taps(self._depths))
        return region(interleave(cells), padding[::2], x.shape[2:])


def _counter(count: int, axis: int) -> Tensor:
    """0, 1, ... along an axis that is counted from the end."""
    return arange(count, DType.I32).reshape(count, *(1,) * (-1 - axis))


def _row_major(indices: Sequence[Tensor], extents: _Ints) -> Tensor:
    number = indices[0]
    for index, extent in zip(indices[1:], extents[1:], strict=True):
        number = number * extent + index
    return number


def _max_pool_gradient(g: Tensor, result: Tensor, x: Tensor, **options: Any) -> list[Tensor]:
    """Each window notes its first maximum, and each cell asks its windows whether it is that."""
    size, stride = options["size"], options["stride"]
    coverage = _Coverage(size, stride)
    margins, nobody = window_margins(x, **options), math.prod(coverage.reach)
    windows = sliding_windows(x.pad(margins, -math.inf), size, stride)
    numbers = _row_major(list(map(_counter, size, _taps(size))), coverage.reach)
    if any(before != 0 for before, _ in margins.values()):
        # Padding would come first in a window whose cells are all minus infinity too.
        is_padding = full((1, 1, *x.shape[2:]), 0, DType.I32).pad(margins, nobody)
        numbers = numbers + sliding_windows(is_padding, size, stride)
    # A window's maximum is NaN if it holds one, and then its finite numbers are passed over.
    greatest = where(result < math.inf, result, math.inf).reshape(*result.shape, *(1,) * len(size))
    first = -where(windows < greatest, -nobody, -numbers).max(_taps(size))
    is_first = equal(coverage.read(first), _row_major(coverage.taps(), coverage.reach))
    return [coverage.total(where(is_first, coverage.read(g), 0), x, options["padding"])]


@composite(gradient=_max_pool_gradient)
def max_pool(
    x: Tensor, *, size: _Ints, stride: _Ints, padding: _Sizes, ceil_mode: bool = False
) -> Tensor:
    """The maximum of each window. Padding counts as minus infinity."""
    padded = x.pad(window_margins(x, size, stride, padding, ceil_mode), -math.inf)
    return sliding_windows(padded, size, stride).max(_taps(size))


def counted_cells(x: Tensor, *, count_include_pad: bool, **options: Any) -> Tensor | None:
    """1 for each cell of the padded input that a mean counts, else 0. None if all of them do."""
    margins, padding = window_margins(x, **options), options["padding"]
    counted = pairs_by_axis(x, padding if count_include_pad else (0,) * len(padding))
    if counted == margins:
        return None
    ones = full((1, 1, *(x.shape[axis] + sum(counted[axis]) for axis in counted)), 1, x.dtype)
    return ones.pad(
        {
            axis: (before - counted[axis][0], after - counted[axis][1])
            for axis, (before, after) in margins.items()
        }
    )


def _divisor(x: Tensor, **options: Any) -> Tensor | int:
    size: _Ints = options["size"]
    counted = counted_cells(x, **options)
    if counted is None:
        return math.prod(size)
    return sliding_windows(counted, size, options["stride"]).sum(_taps(size))


def _avg_pool_gradient(g: Tensor, result: Tensor, x: Tensor, **options: Any) -> list[Tensor]:
    coverage = _Coverage(options["size"], options["stride"])
    parts = coverage.read(g / _divisor(x, **options))
    for tap, width, reach in zip(coverage.taps(), options["size"], coverage.reach, strict=True):
        parts = parts if width == reach else where(tap < width, parts, 0)
    return [coverage.total(parts, x, options["padding"])]


@composite(gradient=_avg_pool_gradient)
def avg_pool(
    x: Tensor,
    *,
    size: _Ints,
    stride: _Ints,
    padding: _Sizes,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. Padding is zeros, which count only if `count_include_pad`."""
    options: dict[str, Any] = {
        "size": size,
        "stride": stride,
        "padding": padding,
        "ceil_mode": ceil_mode,
    }
    total = sliding_windows(x.pad(window_margins(x, **options)), size, stride).sum(_taps(size))
    return total / _divisor(x, count_include_pad=count_include_pad, **options)


@composite()
def adaptive_avg_pool(x: Tensor, *, size: _Ints) -> Tensor:
    """Average each axis down, or up, to `size`. Neighbouring spans overlap by at most one cell."""
    for axis, count in zip(spatial_axes(x, size=size), size, strict=True):
        extent: Size = x.shape[axis]
        if extent % count == 0:
            x = x if extent == count else x.unflatten(axis, (count, -1)).mean(axis + 1)
        elif count <= _FEW_SPANS:
            spans = [_span(cell, extent, count) for cell in range(count)]
            parts = [x.slice(axis, start, length) for start, length in spans]
            x = concat([part.mean(axis, keepdim=True) for part in parts], axis)
        else:
            x = _gathered_means(x.moveaxis(axis, 0), count).moveaxis(0, axis)
    return x


def _span(cell: Any, extent: Size, count: int) -> tuple[Any, Any]:
    """The first input and the number of inputs of an output cell, or of a tensor of cells."""
    start = cell * extent // count
    return start, ((cell + 1) * extent + (count - 1)) // count - start


def _gathered_means(x: Tensor, count: int) -> Tensor:
    """Pool axis 0, reading as many cells for each span as the longest can have."""
    extent, ones = x.shape[0], (1,) * (x.rank - 1)
    starts, lengths = _span(arange(count), extent, count)
    offsets = arange((extent + 2 * count - 2) // count).unsqueeze(1)
    cells = x.gather(minimum(starts + offsets, extent - 1))
    is_inside: Tensor = (offsets < lengths).reshape(*cells.shape[:2], *ones)
    divisors: Tensor = lengths.cast(x.dtype).reshape(count, *ones)
    return where(is_inside, cells, 0).sum(0) / divisors
