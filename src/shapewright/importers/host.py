"""What NumPy computes between segments. A warm start imports this, so it imports no framework."""

from __future__ import annotations

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array

_BOXES_AT_ONCE = 128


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


def greatest(keys: Array, wanted: Array) -> list[Array]:
    """As `greatest_positions`. Of the keys that equal the last one taken, the first are taken."""
    count = wanted.item()
    last = np.partition(keys, -count)[..., -count, None]
    is_above, is_tied = keys > last, keys == last
    room = count - is_above.sum(-1, keepdims=True)
    if (is_tied.sum(-1, keepdims=True) > room).any():
        is_tied &= is_tied.cumsum(-1) <= room
    positions = np.flatnonzero(is_above | is_tied).reshape(*keys.shape[:-1], count) % keys.shape[-1]
    order = np.argsort(~np.take_along_axis(keys, positions, -1), kind="stable")
    return [np.take_along_axis(positions, order, -1)]


def unsuppressed(
    boxes: Array, scores: Array, most: Array, overlap: Array, least: Array, are_centred: bool
) -> list[Array]:
    """Rows of a sample, a class and a box: the best that no better one overlaps by too much."""
    if not 0 <= overlap <= 1:
        raise ShapewrightError("E_CONSTRAINT", f"iou_threshold must lie in 0..1, not {overlap}")
    first, second = np.moveaxis(boxes.reshape(*boxes.shape[:2], 2, 2), (2, 3), (0, 1))
    is_candidate = scores > least if least > -np.inf else ~np.isnan(scores)
    rows: list[tuple[int, int, int]] = []
    with np.errstate(all="ignore"):
        if are_centred:
            corners = np.stack([first - second / 2, first + second / 2])
        else:
            corners = np.stack([np.minimum(first, second), np.maximum(first, second)])
        for sample, label in np.argwhere(is_candidate.any(-1)).tolist():
            order = np.flatnonzero(is_candidate[sample, label])
            order = order[np.argsort(-scores[sample, label, order], kind="stable")]
            kept = _kept_boxes(corners[:, :, sample], order, int(most), overlap)
            rows += [(sample, label, box) for box in kept]
    return [np.array(rows, np.int64).reshape(-1, 3)]


def _kept_boxes(corners: Array, order: Array, most: int, overlap: Array) -> list[int]:
    """Most boxes are never reached, so they are compared a block at a time."""
    kept: list[int] = []
    for start in range(0, len(order) if most > 0 else 0, _BOXES_AT_ONCE):
        block = order[start : start + _BOXES_AT_ONCE]
        if kept:
            block = block[~(_overlaps(corners[..., kept], corners[..., block]) > overlap).any(0)]
        suppresses = _overlaps(corners[..., block], corners[..., block]) > overlap
        is_suppressed = np.zeros(len(block), bool)
        for number, box in enumerate(block.tolist()):
            if not is_suppressed[number]:
                kept.append(box)
                if len(kept) == most:
                    return kept
                is_suppressed |= suppresses[number]
    return kept


def _overlaps(rows: Array, columns: Array) -> Array:
    """Intersection over union, of boxes `[least or greatest, axis, box]`. No area gives NaN."""
    a, b = rows[..., None], columns[:, :, None]
    shared = np.maximum(np.minimum(a[1], b[1]) - np.maximum(a[0], b[0]), 0).prod(0)
    return np.asarray(shared / ((a[1] - a[0]).prod(0) + (b[1] - b[0]).prod(0) - shared))
