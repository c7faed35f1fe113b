"""Products, running totals and ranks along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapewright.dims import Size
from shapewright.importers import floats
from shapewright.importers.values import Value
from shapewright.ir import build
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Tensor, arange, full, scan, where


def product_along(x: Value, axes: Sequence[int]) -> Tensor:
    if not axes:
        return x.tensor
    leading = x.tensor.permute(*axes, *(axis for axis in range(x.rank) if axis not in axes))
    kept = [1 if axis in axes else size for axis, size in enumerate(x.tensor.shape)]
    return Tensor(build.reduce(leading.node, Op.MUL, len(axes))).reshape(kept)


def accumulated(
    x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor], start: float, exclusive: bool
) -> Tensor:
    def step(totals: list[Tensor], items: list[Tensor], _: Tensor) -> tuple[list[Tensor], Tensor]:
        total = combine(totals[0], items[0])
        return [total], totals[0] if exclusive else total

    rows = x.moveaxis(axis, 0)
    return scan(step, [full(rows.shape[1:], start, x.dtype)], [rows]).moveaxis(0, axis)


def greatest_positions(keys: Tensor, count: Size) -> Tensor:
    """The positions of the greatest keys on the last axis. Each step finds the next."""
    least, most = WHOLE_RANGE[keys.dtype]
    extent, column = keys.shape[-1], (*keys.shape[:-1], 1)
    positions = arange(extent)

    def step(last: list[Tensor], _: list[Tensor], __: Tensor) -> tuple[list[Tensor], Tensor]:
        is_left = (keys < last[0]) | ((keys <= last[0]) & (positions > last[1]))
        key = where(is_left, keys, least).max(-1, keepdim=True)
        position = where(is_left & (keys >= key), positions, extent - 1).min(-1, keepdim=True)
        return [key, position], position.squeeze(-1)

    start = [full(column, most, keys.dtype), full(column, -1, DType.I64)]
    return scan(step, start, length=count).moveaxis(0, -1)


def integer_keys(x: Tensor) -> Tensor:
    """Integers in the order of `x`. NaN is above every number, and the two zeros are equal."""
    if not x.dtype.is_float:
        return x
    bits = floats.bits(x + 0)
    return where(bits < 0, bits ^ WHOLE_RANGE[bits.dtype][1], bits)
