"""Operators that read or write at positions that are data."""

from __future__ import annotations

from shapewright.dims import Size
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, at_most, described, invalid
from shapewright.tensor import DType, Tensor, where


def from_front(indices: Tensor, extent: Size) -> Tensor:
    """Negative indices count from the end. Those that are out of range stay so."""
    indices = indices.cast(DType.I64)
    low = indices.node.interval.low
    return (
        indices
        if isinstance(low, int) and low >= 0
        else where(indices < 0, indices + extent, indices)
    )


@operator("Gather", exact=True)
def gather(x: Value, indices: Value, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    extent = x.shape[axis]
    if set(indices.shape) <= {1} and (known := indices.constant()) is not None:
        index = int(known.item())
        if not at_most(index + 1 if index >= 0 else -index, extent):
            raise invalid(f"the index {index} is outside axis {axis} of {described(x.shape)}")
        picked = x.tensor.slice(axis, index if index >= 0 else extent + index, 1)
        return picked.unflatten(axis, indices.shape)
    rows = x.tensor.moveaxis(axis, 0).gather(from_front(indices.tensor, extent))
    count = indices.rank
    return rows.permute(*range(count, count + axis), *range(count), *range(count + axis, rows.rank))
