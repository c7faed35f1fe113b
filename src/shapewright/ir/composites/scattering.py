"""Combining rows into a table by index. Adding them is the transpose of `gather`."""

from __future__ import annotations

import math

from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Tensor, arange, maximum, where


@composite(gradient=lambda g, result, values, indices, rows: [g.gather(indices), None])
def scatter_add(values: Tensor, indices: Tensor, *, rows: Size) -> Tensor:
    """A table in which each row sums, in row-major order, the `values` whose index names it.

    The shape of `values` begins with that of `indices`, which must lie in `0..rows-1`.
    """
    return _scatter(Op.ADD, values, indices, rows)


@composite()
def scatter_max(values: Tensor, indices: Tensor, *, rows: Size) -> Tensor:
    """As `scatter_add`, but each row is the greatest of its `values` and 0."""
    return maximum(_scatter(Op.MAX, values, indices, rows), 0)


def _scatter(op: Op, values: Tensor, indices: Tensor, rows: Size) -> Tensor:
    require(
        indices.dtype in (DType.I32, DType.I64) and values.shape[: indices.rank] == indices.shape,
        f"the indices {indices} do not fit {values}",
    )
    picks, row = math.prod(indices.shape), values.shape[indices.rank :]
    picked, numbers = indices.reshape(picks, 1), arange(rows, indices.dtype)
    misses = ((picked < numbers) | (picked > numbers)).reshape(picks, rows, *(1,) * len(row))
    return Tensor(build.reduce(where(misses, 0, values.reshape(picks, 1, *row)).node, op))
