"""Reading and writing at positions that are data."""

from __future__ import annotations

from collections.abc import Sequence

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.values import Value, at_most, described, invalid
from shapewright.ir.composites.scattering import scatter_max
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, maximum, scalar, where


def from_front(indices: Tensor, extent: Size) -> Tensor:
    """Negative indices count from the end. Those that are out of range stay so."""
    indices = indices.cast(DType.I64)
    low = indices.node.interval.low
    return (
        indices
        if isinstance(low, int) and low >= 0
        else where(indices < 0, indices + extent, indices)
    )


def checked_indices(indices: Tensor, extent: Size, *, wraps: bool = True) -> Tensor:
    """Indices from the front. One that is out of range is an error, and never another row.

    If it `wraps`, a negative one counts from the end.
    """
    return arange(extent).gather(from_front(indices, extent) if wraps else indices)


def positions_along(axis: int, extent: Size, rank: int) -> Tensor:
    return arange(extent).reshape(extent, *[1] * (rank - axis - 1))


def flat_offsets(positions: Sequence[Tensor], shape: Sequence[Size]) -> Tensor:
    """Row-major offsets, from a position on each axis."""
    total = scalar(0, DType.I64)
    for position, extent in zip(positions, shape, strict=True):
        total = total * extent + position
    return total


def element_offsets(x: Value, indices: Value, axis: int, *, wraps: bool = True) -> Tensor:
    axis, wanted = x.axis(axis), indices.tensor
    others = (pair for k, pair in enumerate(zip(indices.shape, x.shape, strict=False)) if k != axis)
    if indices.rank != x.rank or not all(at_most(*pair) for pair in others):
        raise invalid(f"the indices {described(indices.shape)} do not fit {described(x.shape)}")
    positions = [positions_along(k, extent, x.rank) for k, extent in enumerate(wanted.shape)]
    positions[axis] = checked_indices(wanted, x.tensor.shape[axis], wraps=wraps)
    return flat_offsets(positions, x.tensor.shape)


def overwritten(table: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """`table` with each of `updates` in the row that `rows` names. Of several, the last is kept."""
    extent, row, count = table.shape[0], table.shape[1:], dims.product(rows.shape)
    last = scatter_max(arange(count).reshape(rows.shape) + 1, rows, rows=extent)
    chosen = updates.reshape(count, *row).gather(maximum(last - 1, 0))
    return where(last.reshape(extent, *[1] * len(row)) > 0, chosen, table)
