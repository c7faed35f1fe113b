"""Follows integers as affine functions of their indices, as masks and grids of positions are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from shapewright.dims import Size
from shapewright.ir.nodes import DType, Node, Op


class Affine(NamedTuple):
    """An element is `start`, plus each of its indices times that axis's slope."""

    start: Size
    slopes: tuple[int, ...]


def affine(node: Node, operands: Sequence[Affine]) -> Affine | None:
    """What `node` makes of those operands."""
    if node.op in (Op.CONST, Op.SIZE) and node.dtype.is_integer:
        return Affine(node.attrs["value" if node.op is Op.CONST else "size"], ())
    if node.dtype is not DType.I64:
        return None  # Narrower integers may wrap.
    if node.op is Op.IOTA:
        return Affine(0, (1,))
    if not operands:
        return None
    a, b = operands[0], operands[-1]
    match node.op:
        case Op.RESHAPE | Op.EXPAND:
            return _viewed(a, node)
        case Op.SHRINK:
            moved = sum(n * offset.start for n, offset in zip(a.slopes, operands[1:], strict=True))
            return a._replace(start=a.start + moved)
        case Op.ADD:
            return Affine(a.start + b.start, tuple(map(sum, zip(a.slopes, b.slopes, strict=True))))
        case Op.MUL:
            for x, factor in ((a, b), (b, a)):
                if isinstance(n := factor.start, int) and not any(factor.slopes):
                    return Affine(x.start * n, tuple(slope * n for slope in x.slopes))
    return None


def _viewed(x: Affine, view: Node) -> Affine | None:
    """Only axes of size 1 may come, go or stretch."""
    pairs = list(zip(view.operands[0].shape, x.slopes, strict=True))
    if view.op is Op.EXPAND:
        slopes = tuple(0 if size == 1 else slope for size, slope in pairs)
        return Affine(x.start, slopes or (0,) * len(view.shape))
    if [size for size, _ in pairs if size != 1] != [size for size in view.shape if size != 1]:
        return None
    long = (slope for size, slope in pairs if size != 1)
    return Affine(x.start, tuple(0 if size == 1 else next(long) for size in view.shape))
