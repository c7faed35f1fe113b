"""Padding from an image's own cells, and resizing."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import TypeVar

from shapewright.dims import Size, bounds, divide_exactly
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.spatial import pairs_by_axis, spatial_axes
from shapewright.ir.tensor import Tensor, arange, concat, maximum, minimum, stack

_MOST_PHASES = 64  # `_enlarge` writes out a formula for each.

Fraction = TypeVar("Fraction", float, Tensor)

_KEYS_A = -0.75


@composite()
def pad_edges(x: Tensor, *, padding: tuple[Size, ...], mode: str) -> Tensor:
    """Grow each axis from 2 on by mirroring it, repeating its end cells, or wrapping around."""
    spatial_axes(x)
    require(mode in ("reflect", "replicate", "circular"), f"there is no mode {mode}")
    for axis, (before, after) in pairs_by_axis(x, padding).items():
        require(min(bounds(before)[1], bounds(after)[1]) >= 0, "padding can't be negative")
        x = _pad_axis(x, axis, before, after, mode)
    return x


def _pad_axis(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    extent = x.shape[axis]

    def margin(count: Size, *, is_before: bool) -> Tensor:
        if mode == "reflect":
            return x.slice(axis, 1 if is_before else extent - 1 - count, count).flip(axis)
        if mode == "circular":
            return x.slice(axis, extent - count if is_before else 0, count)
        edge = x.slice(axis, 0 if is_before else extent - 1, 1)
        return edge.expand(*x.shape[:axis], count, *x.shape[axis + 1 :])

    left = [margin(before, is_before=True)] if before else []
    right = [margin(after, is_before=False)] if after else []
    return concat([*left, x, *right], axis)


def interpolation_weights(fraction: Fraction, mode: str) -> dict[int, Fraction]:
    """For a point `fraction` past a cell: the weight of each cell, by its offset from that one."""
    if mode == "linear":
        return {0: 1 - fraction, 1: fraction}

    def near(distance: Fraction) -> Fraction:
        return (distance * (_KEYS_A + 2) - (_KEYS_A + 3)) * distance * distance + 1

    def far(distance: Fraction) -> Fraction:
        return (((distance - 5) * distance + 8) * distance - 4) * _KEYS_A

    return {-1: far(fraction + 1), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def whole_factor(old: Size, new: Size) -> int | None:
    factor = divide_exactly(new, old)
    return factor if isinstance(factor, int) else None


@composite()
def resize(x: Tensor, *, size: tuple[Size, ...], mode: str, align_corners: bool = False) -> Tensor:
    """Resample the axes from 2 on. `mode` is nearest, linear or cubic; edge cells repeat."""
    require(mode in ("nearest", "linear", "cubic"), f"there is no mode {mode}")
    require(mode != "nearest" or not align_corners, "nearest can't align corners")
    for axis, extent in zip(spatial_axes(x, size=size), size, strict=True):
        factor = whole_factor(x.shape[axis], extent)
        most_phases = 1 if align_corners else math.inf if mode == "nearest" else _MOST_PHASES
        if factor is None or factor > most_phases:
            x = _resample(x.moveaxis(axis, 0), extent, mode, align_corners).moveaxis(0, axis)
        elif factor > 1:
            x = _enlarge(x, axis, factor, mode).flatten(axis, axis + 1)
    return x


def _enlarge(x: Tensor, axis: int, factor: int, mode: str) -> Tensor:
    """Put `factor` samples of each cell on a new axis. Their weights are the same in every cell."""
    if mode == "nearest":
        return x.unsqueeze(axis + 1).expand(*x.shape[: axis + 1], factor, *x.shape[axis + 1 :])
    halo = 1 if mode == "linear" else 2
    padded, samples = _pad_axis(x, axis, halo, halo, "replicate"), []
    for phase in range(factor):
        point = (phase + 0.5) / factor - 0.5
        cell = math.floor(point)
        samples.append(
            _total(
                padded.slice(axis, halo + cell + offset, x.shape[axis]) * weight
                for offset, weight in interpolation_weights(point - cell, mode).items()
            )
        )
    return stack(samples, axis + 1)


def _resample(x: Tensor, new: Size, mode: str, align_corners: bool) -> Tensor:
    """Resize axis 0 at any ratio. Positions are exact fractions of integers."""
    old, output = x.shape[0], arange(new)
    if mode == "nearest":
        return x.gather(output * old // new)
    if align_corners:
        numerator = output * (old - 1)
        denominator = new - 1 if bounds(new)[0] > 1 else maximum(new - 1, 1)
    else:
        numerator, denominator = (output * 2 + 1) * old - new, 2 * new
    cell = numerator // denominator
    divisor = denominator.cast(x.dtype) if isinstance(denominator, Tensor) else denominator
    fraction = (numerator - cell * denominator).cast(x.dtype) / divisor
    return interpolated(x, cell, fraction, mode)


def interpolated(x: Tensor, cell: Tensor, fraction: Tensor, mode: str) -> Tensor:
    """`x` at the points of axis 0 that lie `fraction` past `cell`. Edge cells repeat."""
    return _total(
        x.gather(minimum(maximum(cell + offset, 0), x.shape[0] - 1))
        * weight.reshape(*cell.shape, *(1,) * (x.rank - 1))
        for offset, weight in interpolation_weights(fraction, mode).items()
    )


def _total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)
