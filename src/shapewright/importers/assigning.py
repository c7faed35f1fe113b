"""An assignment to a slice, which PyTorch exports as a scatter to a grid of positions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shapewright.dims import Size
from shapewright.importers.affine import Affine, affine
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Value, at_most
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import DType, Node, Op, Shape, post_order
from shapewright.ir.tensor import Tensor, full, where

Box = Sequence[tuple[Size, Size]]
"""The start and the length on each of the leading axes."""


def box_named(indices: Value, shape: Shape) -> Box | None:
    """What the tuples on the last axis of `indices` fill, if they go through a box in order."""
    if (stored := indices.constant()) is not None:
        grids = [_stored(each) for each in np.moveaxis(stored, -1, 0)]
    else:
        node = indices.tensor.node
        is_joined = node.op is Op.CONCAT and node.attrs["axis"] == indices.rank - 1
        grids = [_computed(each) for each in (node.operands if is_joined else [node])]
    if len(grids) != indices.shape[-1] or len(grids) > len(shape):
        return None
    waiting = [axis for axis, size in enumerate(indices.shape[:-1]) if size != 1]
    long, box = list(waiting), []
    for grid, extent in zip(grids, shape, strict=False):
        if grid is None:
            return None
        moving = [(axis, grid.slopes[axis]) for axis in long if grid.slopes[axis]]
        if moving and not (waiting and moving == [(waiting[0], 1)]):
            return None
        length = indices.shape[waiting.pop(0)] if moving else 1
        start = grid.start + extent if at_most(grid.start + length, 0) else grid.start
        if not (at_most(0, start) and at_most(start + length, extent)):
            return None
        box.append((start, length))
    return None if waiting else box


def assigned(x: Tensor, box: Box, updates: Tensor) -> Tensor:
    """`x` with the elements of `updates` in `box`. Unlike a join, it holds if a margin is empty."""
    shape = [*(length for _, length in box), *x.shape[len(box) :]]
    margins = {k: (start, x.shape[k] - start - length) for k, (start, length) in enumerate(box)}
    is_inside = full(shape, True, DType.BOOL).pad(margins)
    return where(is_inside, updates.reshape(shape).pad(margins), x)


def _stored(positions: Array) -> Affine | None:
    start, grid = int(positions.flat[0]), np.indices(positions.shape)
    slopes = tuple(int(positions.take(-1, k).flat[0] > start) for k in range(positions.ndim))
    wanted = start + sum(slope * each for slope, each in zip(slopes, grid, strict=True))
    return Affine(start, slopes) if (positions == wanted).all() else None


def _computed(root: Node) -> Affine | None:
    folder = tracer().folder
    if folder.needs_data(root):
        return None

    def operands(node: Node) -> tuple[Node, ...]:
        return () if set(node.shape) <= {1} else node.operands

    known: dict[Node, Affine] = {}
    for node in post_order([root], operands):
        if not node.dtype.is_integer:
            return None
        if set(node.shape) <= {1}:
            value = folder.fold(node, symbolic=True)
            found = None if value is None else Affine(value.item(), (0,) * len(node.shape))
        elif node.op is Op.WEIGHT:
            found = _stored(tracer().weights[node.attrs["name"]])
        else:
            found = affine(node, [known[each] for each in node.operands])
        if found is None:
            return None
        known[node] = found
    return known[root]
