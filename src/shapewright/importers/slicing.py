"""Cutting an axis and continuing it, where the sizes may be symbolic."""

from __future__ import annotations

from shapewright.dims import Size
from shapewright.importers.values import Value, at_most, equal, invalid
from shapewright.ir.tensor import Tensor, arange, concat, maximum, where


def with_size(shape: tuple[Size, ...], axis: int, size: Size) -> tuple[Size, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def sliced(x: Value, axis: int, start: Size, length: Size) -> Value:
    if x.is_empty or not at_most(1, length):
        return Value.empty(with_size(x.shape, axis, length if at_most(1, length) else 0), x.dtype)
    return Value(x.tensor.slice(axis, start, length), x.dtype)


def clamped_position(index: Size, extent: Size, low: Size, high: Size) -> Size:
    index = index if at_most(0, index) else index + extent
    if not at_most(low, index):
        index = low
    return index if at_most(index, high) else high


def continued(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    extent = x.shape[axis]
    if mode not in ("edge", "reflect", "wrap"):
        raise invalid(f"there is no mode {mode!r:.40}")
    if equal(extent, 0):
        raise invalid(f"an empty axis can't be padded in the mode {mode}")
    reach = extent - (mode == "reflect")
    if mode != "edge" and not (at_most(before, reach) and at_most(after, reach)):
        period = 2 * reach if mode == "reflect" else reach
        phases = (arange(before + extent + after) - before) % maximum(period, 1)
        positions = where(phases < extent, phases, period - phases)
        return x.moveaxis(axis, 0).gather(positions).moveaxis(0, axis)

    def margin(length: Size, is_after: bool) -> list[Tensor]:
        if not at_most(1, length):
            return []
        if mode == "edge":
            edge = x.slice(axis, extent - 1 if is_after else 0, 1)
            return [edge.expand(with_size(x.shape, axis, length))]
        if mode == "wrap":
            return [x.slice(axis, 0 if is_after else extent - length, length)]
        return [x.slice(axis, reach - length if is_after else 1, length).flip(axis)]

    return concat([*margin(before, False), x, *margin(after, True)], axis)
