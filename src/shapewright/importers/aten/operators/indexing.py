"""Operators that read or write at positions that are data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shapewright import dims, tensor
from shapewright.dims import Size
from shapewright.importers.aten.operands import Operand, converted, stretched, with_axis
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.aten.tensors import inverse
from shapewright.importers.indexing import (
    checked_indices,
    element_offsets,
    flat_offsets,
    overwritten,
    positions_along,
)
from shapewright.importers.reductions import accumulated
from shapewright.importers.slicing import with_size
from shapewright.importers.values import (
    Value,
    at_most,
    broadcast,
    broadcast_shape,
    conform,
    unsupported,
)
from shapewright.ir.composites.scattering import scatter_add
from shapewright.tensor import DType, Tensor, full, maximum, scalar, where

_Indices = Sequence[Value | None]


@operator("embedding", exact=True)
def embedding(table: Value, indices: Value, *_: object) -> Tensor:
    return table.tensor.gather(indices.tensor)


@operator("embedding_dense_backward")
def embedding_backward(
    g: Value, indices: Value, rows: Size, padding: Size, by_frequency: bool
) -> Tensor:
    if by_frequency:
        raise unsupported("scale_grad_by_freq")
    ids, slopes = indices.tensor.cast(DType.I64), conform(g.tensor, [*indices.shape, None])
    if at_most(0, padding):
        slopes = where(tensor.equal(ids, scalar(padding, DType.I64))[..., None], 0, slopes)
    return scatter_add(slopes, ids, rows=rows)


@operator("index_select", exact=True)
def index_select(x: Value, dim: int, indices: Value) -> Tensor:
    rows = with_axis(x).tensor.moveaxis(dim, 0)
    return rows.gather(with_axis(indices).tensor).moveaxis(0, dim)


@operator("gather", exact=True)
def gather(x: Value, dim: int, indices: Value, *, sparse_grad: bool) -> Tensor:
    """Unlike those in brackets, its indices do not count from the end: -1 is no class."""
    x = with_axis(x)
    return x.tensor.flatten().gather(element_offsets(x, with_axis(indices), dim, wraps=False))


@operator("one_hot", exact=True)
def one_hot(indices: Value, classes: Size) -> Tensor:
    """The gather makes an index that is out of range an error, as it is in PyTorch."""
    if not at_most(1, classes):
        raise unsupported("a number of classes that depends on data")
    every = tensor.arange(classes)
    return tensor.equal(every.gather(indices.tensor).unsqueeze(-1), every)


class _Rows:
    """`x[indices]` as rows of a table. `order` takes the axes of `x` to the table's."""

    def __init__(self, x: Value, indices: _Indices) -> None:
        given = {axis: each for axis, each in enumerate(indices) if each is not None}
        if any(each.dtype in (np.bool_, np.uint8) for each in given.values()):
            raise unsupported("a mask as an index")
        self.order = [*given, *(axis for axis in range(x.rank) if axis not in given)]
        self.moved, extents = x.tensor.permute(self.order), [x.shape[axis] for axis in given]
        self.table = self.moved.reshape(dims.product(extents), *self.moved.shape[len(given) :])
        self.rows = flat_offsets(
            list(map(checked_indices, broadcast(*given.values()), extents)), extents
        )
        # The indices' axes stand where they were named if they are adjacent, and else first.
        count, first = self.rows.rank, min(given) * (max(given) - min(given) < len(given))
        rest = range(count + first, count + self.table.rank - 1)
        self.result_order = [*range(count, count + first), *range(count), *rest]


@operator("index.Tensor", "_unsafe_index.Tensor", exact=True)
def index(x: Value, indices: _Indices) -> Tensor:
    named = _Rows(x, indices)
    return named.table.gather(named.rows).permute(named.result_order)


@operator("index_put", "_unsafe_index_put")
def index_put(x: Value, indices: _Indices, values: Value, accumulates: bool) -> Tensor:
    given, (*skipped, mask) = converted(values, x.dtype), indices
    if mask and mask.dtype == np.bool_ and not any(skipped) and set(values.shape) <= {1}:
        chosen = mask.tensor.reshape(*mask.shape, *[1] * (x.rank - len(skipped) - mask.rank))
        is_chosen, old = broadcast(chosen, x)
        return where(is_chosen, old + given.reshape() if accumulates else given.reshape(), old)
    named = _Rows(x, indices)
    shape = (*named.rows.shape, *named.table.shape[1:])
    given = given.reshape(given.shape[max(given.rank - len(shape), 0) :])
    spread = stretched(given, [shape[axis] for axis in named.result_order])
    updates = spread.permute(inverse(named.result_order))
    written = (_added if accumulates else overwritten)(named.table, named.rows, updates)
    return written.reshape(named.moved.shape).permute(inverse(named.order))


def _added(table: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    if table.dtype is DType.BOOL:
        raise unsupported("adding up bools")
    return table + scatter_add(updates, rows, rows=table.shape[0])


def _updates(x: Value, indices: Value, source: Operand) -> Tensor:
    """The source may be larger than the indices."""
    values = converted(source, x.dtype)
    for axis, extent in enumerate(indices.shape[: values.rank]):
        values = values.slice(axis, 0, extent)
    return values.expand(indices.shape)


@operator("scatter.src|value", "scatter_add")
def scatter(x: Value, dim: int, indices: Value, source: Operand, *, node: Site) -> Tensor:
    x, indices = with_axis(x), with_axis(indices)
    axis, updates, adds = x.axis(dim), _updates(x, indices, source), node.name == "scatter_add"
    if indices.shape == with_size(x.shape, axis, 1):  # As in a loss: one pick in each row.
        picks = checked_indices(indices.tensor, x.shape[axis], wraps=False)
        is_named = tensor.equal(picks, positions_along(axis, x.shape[axis], x.rank))
        return where(is_named, x.tensor + updates if adds else updates, x.tensor)
    write = _added if adds else overwritten
    offsets = element_offsets(x, indices, axis, wraps=False)
    return write(x.tensor.flatten(), offsets, updates).reshape(x.shape)


@operator("scatter_reduce.two")
def scatter_reduce(
    x: Value, dim: int, indices: Value, source: Value, how: str, *, include_self: bool
) -> Tensor:
    if how not in ("sum", "mean") or x.dtype == np.bool_:
        raise unsupported(f"the reduction {how}")
    x, indices = with_axis(x), with_axis(indices)
    table, offsets = x.tensor.flatten(), element_offsets(x, indices, dim, wraps=False)
    totals, counts = (
        scatter_add(each, offsets, rows=table.shape[0])
        for each in (_updates(x, indices, source), full(indices.shape, 1, table.dtype))
    )
    if include_self:
        totals, counts = totals + table, counts + 1
    if how == "mean":
        totals = totals / counts if table.dtype.is_float else totals // maximum(counts, 1)
    return where(counts > 0, totals, table).reshape(x.shape)


@operator("masked_scatter", exact=True)
def masked_scatter(x: Value, mask: Value, source: Value) -> Tensor:
    shape = broadcast_shape(x.shape, mask.shape)
    old, is_chosen = (stretched(each.tensor, shape).reshape(-1) for each in (x, mask))
    earlier = accumulated(is_chosen.cast(DType.I64), 0, Tensor.__add__, 0, exclusive=True)
    taken = source.tensor.reshape(-1).gather(where(is_chosen, earlier, 0))
    return where(is_chosen, taken, old).reshape(shape)
