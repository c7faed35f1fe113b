"""What NumPy computes between segments. A warm start imports this, so it imports no framework."""

from __future__ import annotations

import numpy as np

from shapewright.ir.arrays import Array


def nonzero_offsets(x: Array) -> list[Array]:
    return [np.flatnonzero(x).astype(np.int64, copy=False)]


def distinct(x: Array, axis: int, is_sorted: bool) -> list[Array]:
    x = x if x.dtype.kind in "biu" else x.astype(np.float64)
    _, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    if not is_sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return [each.astype(np.int64).ravel() for each in (firsts, inverse, counts)]


def combined(ufunc: np.ufunc, table: Array, rows: Array, updates: Array) -> list[Array]:
    result = table.copy()
    with np.errstate(all="ignore"):
        ufunc.at(result, rows, updates)
    return [result]
