"""Operators that read or write at positions that are data."""

from __future__ import annotations

from functools import partial

import numpy as np

from shapewright import dims, tensor
from shapewright.importers import host
from shapewright.importers.assigning import assigned, box_named
from shapewright.importers.indexing import (
    checked_indices,
    element_offsets,
    flat_offsets,
    from_front,
    overwritten,
    positions_along,
)
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.values import (
    Value,
    at_most,
    conform,
    described,
    fixed,
    invalid,
    on_host,
    unsupported,
)
from shapewright.ir.composites.scattering import scatter_add
from shapewright.tensor import DType, Tensor, arange, full, where

_UFUNCS = {"mul": np.multiply, "max": np.maximum, "min": np.minimum}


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


def _rows_named(x: Value, indices: Value, batch_axes: int = 0) -> tuple[Tensor, Tensor]:
    """`x` as a table, and the row that each tuple of `indices` names."""
    shape, depth = x.tensor.shape, batch_axes + fixed(indices.shape[indices.axis(-1)])
    if not 0 <= batch_axes < indices.rank or depth > x.rank:
        raise invalid(f"the indices {described(indices.shape)} do not fit {described(x.shape)}")
    tuples = conform(indices.tensor, [*shape[:batch_axes], *[None] * (indices.rank - batch_axes)])
    positions = [positions_along(k, shape[k], indices.rank - 1) for k in range(batch_axes)]
    positions += [checked_indices(tuples[..., k], n) for k, n in enumerate(shape[batch_axes:depth])]
    table = x.tensor.reshape(dims.product(shape[:depth]), *shape[depth:])
    return table, flat_offsets(positions, shape[:depth]).expand(tuples.shape[:-1])


@operator("GatherElements", exact=True)
def gather_elements(x: Value, indices: Value, *, axis: int) -> Tensor:
    offsets = element_offsets(x, indices, axis)
    return x.tensor.flatten().gather(offsets)


@operator("GatherND", exact=True)
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Tensor:
    table, rows = _rows_named(x, indices, batch_dims)
    return table.gather(rows)


@operator("ScatterElements", "Scatter", uint64=True)
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none"
) -> Value:
    if indices.is_empty:
        return x
    offsets = element_offsets(x, indices, axis)
    return _scattered(x, x.tensor.flatten(), offsets, updates, reduction)


@operator("ScatterND", uint64=True)
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if updates.is_empty:
        return x
    if reduction == "none" and indices.rank and (box := box_named(indices, x.shape)):
        given = conform(updates.tensor, [*indices.shape[:-1], *x.shape[len(box) :]])
        return Value(assigned(x.tensor, box, given), x.dtype)
    return _scattered(x, *_rows_named(x, indices), updates, reduction)


def _scattered(x: Value, table: Tensor, rows: Tensor, updates: Value, reduction: str) -> Value:
    """`table` is `x` in rows, and `rows` says where each update goes."""
    extent, row = table.shape[0], table.shape[1:]
    given = conform(updates.tensor, [*rows.shape, *row])
    column = (extent, *[1] * len(row))
    if reduction == "none":
        # The standard forbids two updates of one place. Other runtimes take the last.
        return Value(overwritten(table, rows, given).reshape(x.shape), x.dtype)
    if reduction == "add" and x.dtype.kind != "b":
        result = table + scatter_add(given, rows, rows=extent)
    elif reduction == "mean" and x.dtype.kind != "b":
        if x.dtype == np.uint64:
            raise unsupported("the mean of uint64")
        wide = DType.F64 if table.dtype.is_float else DType.I64
        total = table.cast(wide) + scatter_add(given.cast(wide), rows, rows=extent)
        counts = scatter_add(full(rows.shape, 1, wide), rows, rows=extent).reshape(column) + 1
        result = total / counts if wide.is_float else total // counts
    elif reduction in (*_UFUNCS, "add"):
        operands = Value(table, x.dtype), Value(rows), Value(given, x.dtype)
        combine = partial(host.combined, _UFUNCS.get(reduction, np.add))
        result = conform(on_host(f"scatter {reduction}", combine, operands)[0].tensor, table.shape)
    else:
        raise invalid(f"there is no reduction {reduction!r:.40} of {x.dtype.name}")
    return Value.rounded(result.reshape(x.shape), x.dtype)


@operator("TensorScatter", exact=True)
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value | Tensor:
    axis = cache.axis(axis)
    batch, extent, length = cache.shape[0], cache.shape[axis], update.shape[axis]
    if not axis or mode not in ("linear", "circular") or not at_most(length, extent):
        raise invalid(f"can't write {update} into axis {axis} of {cache} in the mode {mode!r:.40}")
    if update.is_empty:
        return cache
    given = conform(update.tensor, [None if k == axis else n for k, n in enumerate(cache.shape)])
    first = full([batch], 0, DType.I64) if starts is None else conform(starts.tensor, [batch])
    if mode == "linear":
        first = arange(extent - length + 1).gather(first)
    steps = (
        positions_along(axis, extent, cache.rank) - first.reshape(batch, *[1] * (cache.rank - 1))
    ) % extent
    positions = [positions_along(k, size, cache.rank) for k, size in enumerate(cache.shape)]
    positions[axis] = where(steps < length, steps, 0)
    return where(
        steps < length, given.flatten().gather(flat_offsets(positions, given.shape)), cache.tensor
    )


@operator("ReverseSequence", exact=True)
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise invalid("its batch and time axes must be 0 and 1")
    rows = x.tensor.moveaxis(batch_axis, 0)
    batch, extent = rows.shape[:2]
    ends = arange(extent + 1).gather(conform(lengths.tensor, [batch])).unsqueeze(1)
    times = where(arange(extent) < ends, ends - 1 - arange(extent), arange(extent))
    offsets = flat_offsets([positions_along(0, batch, 2), times], [batch, extent])
    return rows.flatten(0, 1).gather(offsets).moveaxis(0, batch_axis)


@operator("OneHot", since=9, uint64=True)
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int, node: Site) -> Value:
    (classes,) = Value(depth.tensor.cast(DType.I64)).sizes()
    if not at_most(1, classes):
        raise invalid("its depth must be positive")
    axis, wanted = indices.axis(axis, added=1), indices.tensor.cast(DType.I64)
    if node.opset >= 11 and indices.dtype != np.uint64:
        wanted = from_front(wanted, classes)
    is_on = tensor.equal(wanted.unsqueeze(axis), positions_along(axis, classes, indices.rank + 1))
    pair = conform(values.tensor, [2])
    known = values.constant()
    off, on = (pair[k] if known is None else Value.of(known[k]).tensor for k in range(2))
    return Value(where(is_on, on, off), values.dtype)
