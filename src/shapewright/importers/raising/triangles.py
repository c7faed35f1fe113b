"""Proves that a mask is causal, at every size.

Integers are followed as affine functions of their indices. A comparison of those, or a stored
matrix, may be a triangle: one value where a key is not after its query, and another elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shapewright.dims import Size
from shapewright.importers.affine import Affine, affine
from shapewright.importers.raising.polynomials import (
    applied,
    number,
    stacked_element,
)
from shapewright.ir.arrays import Array
from shapewright.ir.interpreter import evaluate
from shapewright.ir.nodes import ELEMENTWISE, Node, Op, composite_name, post_order
from shapewright.ir.passes import symbols_in


class Triangle(NamedTuple):
    """An element is `below` if its column is at most its row plus `diagonal`."""

    below: float
    above: float
    diagonal: Size

    @property
    def is_uniform(self) -> bool:
        return self.below == self.above


_Known = Affine | Triangle | None
_MOST_EVALUATED = 2**22
_VIEWS = (Op.RESHAPE, Op.EXPAND, Op.SHRINK)


def triangle(mask: Node, weights: Mapping[str, Array]) -> Triangle | None:
    """What every matrix in the last two axes of `mask` is, if that can be shown."""
    known: dict[Node, _Known] = {}
    for node in post_order([mask], _followed):
        operands = [known[each] for each in _followed(node)]
        if node.op is Op.WEIGHT:
            known[node] = _stored(weights.get(node.attrs["name"]))
        elif any(isinstance(each, Triangle) for each in operands):
            known[node] = _of_triangles(node, operands)
        else:
            known[node] = _of_integers(node, operands)
    found = known[mask]
    return found if isinstance(found, Triangle) else _stored(evaluated(mask, weights))


def evaluated(mask: Node, weights: Mapping[str, Array]) -> Array | None:
    """A mask of fixed sizes that depends on no data may be computed in any way at all."""
    count = math.prod(mask.shape)
    if mask.free or not isinstance(count, int) or count > _MOST_EVALUATED:
        return None
    nodes = post_order([mask])
    if any(node.op is Op.INPUT for node in nodes) or symbols_in(nodes):
        return None
    return evaluate([mask], weights)[0]


def _followed(node: Node) -> tuple[Node, ...]:
    if picked := stacked_element(node):
        return (picked,)
    is_elementwise = node.op in ELEMENTWISE or composite_name(node) in ("equal", "less_equal")
    return node.operands if is_elementwise or node.op in _VIEWS else ()


def _stored(array: Array | None) -> Triangle | None:
    if array is None or array.ndim < 2 or array.itemsize == 2 or min(array.shape[-2:]) < 2:
        return None
    rows, columns = array.shape[-2:]
    first = array[(0,) * (array.ndim - 1)]
    found = Triangle(first[0].item(), first[-1].item(), columns - rows)
    wanted = np.where(np.tri(rows, columns, columns - rows, bool), found.below, found.above)
    return found if (array == wanted).all() else None


def _of_triangles(node: Node, operands: list[_Known]) -> Triangle | None:
    triangles = [each for each in operands if isinstance(each, Triangle)]
    first = min(triangles, key=lambda each: each.is_uniform)
    if node.op is Op.SHRINK:
        row, column = operands[-2:]
        if isinstance(row, Affine) and isinstance(column, Affine):
            return first._replace(diagonal=first.diagonal + row.start - column.start)
        return None
    if node.op in _VIEWS:
        return first if node.shape[-2:] == node.operands[0].shape[-2:] else None
    sides: list[tuple[float, float]] = []
    for operand, found in zip(node.operands, operands, strict=True):
        if isinstance(found, Triangle) and (found.is_uniform or found.diagonal == first.diagonal):
            sides.append((found.below, found.above))
        elif (value := number(operand)) is not None:
            sides.append((value, value))
        else:
            return None
    below, above = (applied(node, side) for side in zip(*sides, strict=True))
    return None if below is None or above is None else Triangle(below, above, first.diagonal)


def _of_integers(node: Node, operands: list[_Known]) -> _Known:
    known = [each for each in operands if isinstance(each, Affine)]
    if len(known) < len(operands):
        return None
    if stacked_element(node):
        return Affine(known[0].start, (0,))
    if node.op is not Op.CMPLT:
        return affine(node, known)
    a, b = known
    *leading, down, across = 0, 0, *(y - x for x, y in zip(a.slopes, b.slopes, strict=True))
    gap = b.start - a.start
    if not any(leading) and (down, across) == (1, -1):
        return Triangle(True, False, gap - 1)
    if not any(leading) and (down, across) == (-1, 1):
        return Triangle(False, True, -gap)
    return None
