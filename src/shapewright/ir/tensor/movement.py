"""The methods of a tensor that rearrange elements without computing any."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from itertools import accumulate
from numbers import Integral
from types import EllipsisType
from typing import Self, TypeAlias

from shapewright.dims import Expr, Size, bounds, divide_exactly
from shapewright.ir import build
from shapewright.ir.build.checks import as_size
from shapewright.ir.errors import type_error
from shapewright.ir.nodes import DType, Node, Op, Shape, format_shape
from shapewright.ir.tensor.habits import familiar

Index: TypeAlias = "Size | slice | Movable | EllipsisType | None"

_BY_GATHERING = "pick rows with x.gather(ids), one in each row with take_along, or mask with where"


class Movable:
    """A node with its movement ops. Those that change nothing add no node."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def rank(self) -> int:
        return len(self.node.shape)

    ndim = rank

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def T(self) -> Self:  # noqa: N802
        """With the axes in reverse order."""
        return self.permute(range(self.rank)[::-1])

    def __len__(self) -> int:
        if not isinstance(length := self._extent(0), int):
            raise type_error(f"the length of {self} varies", "use shape[0]")
        return length

    def __repr__(self) -> str:
        return f"Tensor({self.dtype.value}{format_shape(self.shape)})"

    def axis(self, axis: int, *, added: int = 0) -> int:
        """`axis` counted from the front, among this tensor's axes and `added` new ones."""
        rank = self.rank + added
        if not -rank <= axis < rank:
            raise type_error(f"{self} has no axis {axis}")
        return operator.index(axis) % rank

    def reshape(self, *sizes: Size | Sequence[Size]) -> Self:
        """The same row-major sequence in another shape. One size may be -1."""
        shape = _shape(sizes)
        if -1 in shape:
            shape = _fill_in(shape, math.prod(self.shape))
        source = self.node.operands[0] if self.node.op is Op.RESHAPE else self.node
        return type(self)(source if source.shape == shape else build.reshape(source, shape))

    @familiar
    def flatten(self, start: int = 0, end: int = -1) -> Self:
        """Merge the axes from `start` to `end`, both included."""
        start, end = self.axis(start), self.axis(end) + 1
        return self.reshape(
            *self.shape[:start], math.prod(self.shape[start:end]), *self.shape[end:]
        )

    @familiar
    def unflatten(self, axis: int, sizes: Sequence[Size]) -> Self:
        """Split one axis into several. One size may be -1."""
        axis = self.axis(axis)
        parts = _fill_in(_shape(sizes), self.shape[axis]) if -1 in sizes else sizes
        return self.reshape(*self.shape[:axis], *parts, *self.shape[axis + 1 :])

    @familiar
    def unsqueeze(self, axis: int) -> Self:
        """Insert an axis of size 1."""
        axis = self.axis(axis, added=1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    @familiar
    def squeeze(self, axis: int) -> Self:
        """Remove an axis of size 1."""
        return self.unflatten(axis, ())

    def permute(self, *order: int | Sequence[int]) -> Self:
        """Axis k of the result is axis `order[k]`."""
        axes = [axis for each in order for axis in (each if isinstance(each, Sequence) else [each])]
        node = build.permute(self.node, map(self.axis, axes))
        source, axes = self.node, list(node.attrs["order"])
        if source.op is Op.PERMUTE:
            source, axes = source.operands[0], [source.attrs["order"][axis] for axis in axes]
        return type(self)(source if axes == sorted(axes) else build.permute(source, axes))

    @familiar
    def transpose(self, first: int, second: int) -> Self:
        """Swap two axes."""
        order = list(range(self.rank))
        order[self.axis(first)], order[self.axis(second)] = second, first
        return self.permute(order)

    def moveaxis(self, source: int, target: int) -> Self:
        """Move one axis, keeping the order of the others."""
        order = list(range(self.rank))
        order.insert(self.axis(target), order.pop(self.axis(source)))
        return self.permute(order)

    def expand(self, *sizes: Size | Sequence[Size]) -> Self:
        """Broadcast to a shape, as NumPy does."""
        shape = _shape(sizes)
        if shape == self.shape:
            return self
        if not self.shape:
            return type(self)(build.expand(self.node, shape))
        aligned = self.reshape(*(1,) * (len(shape) - self.rank), *self.shape)
        return aligned if aligned.shape == shape else type(self)(build.expand(aligned.node, shape))

    @familiar
    def flip(self, axis: int) -> Self:
        """Reverse one axis."""
        return (
            self if self._extent(axis) == 1 else type(self)(build.flip(self.node, self.axis(axis)))
        )

    def pad(self, amounts: Mapping[int, tuple[Size, Size]], value: float = 0) -> Self:
        """Add `(before, after)` cells of `value` to each axis named."""
        by_axis = {self.axis(axis): tuple(pair) for axis, pair in amounts.items()}
        if all(pair == (0, 0) for pair in by_axis.values()):
            return self
        pairs = (by_axis.get(axis, (0, 0)) for axis in range(self.rank))
        return type(self)(build.pad(self.node, [(left, right) for left, right in pairs], value))

    def window(self, axis: int, size: Size, stride: int = 1, dilation: int = 1) -> Self:
        """Sliding windows. Their positions stay on `axis` and their taps are a new last axis."""
        return type(self)(build.window(self.node, self.axis(axis), size, stride, dilation))

    def slice(self, axis: int, start: Size | Movable, length: Size) -> Self:
        """`length` elements of one axis, from `start` on."""
        axis = self.axis(axis)
        if not isinstance(start, Movable) and start == 0 and length == self.shape[axis]:
            return self
        offsets: list[Node | Size] = [0] * self.rank
        offsets[axis] = start.node if isinstance(start, Movable) else start
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return type(self)(build.shrink(self.node, offsets, shape))

    @familiar
    def split(self, sizes: Sequence[Size], axis: int) -> list[Self]:
        """Cut an axis into parts of the given sizes."""
        total = as_size(sum(sizes))
        if isinstance(total - self._extent(axis), int) and total != self._extent(axis):
            raise type_error(
                f"parts {format_shape(tuple(sizes))} do not fill axis {axis} of {self}"
            )
        starts = accumulate(sizes, initial=0)
        return [self.slice(axis, start, size) for start, size in zip(starts, sizes, strict=False)]

    @familiar
    def chunk(self, count: int, axis: int) -> list[Self]:
        """Cut an axis into `count` equal parts."""
        if count < 1:
            raise type_error(f"can't cut {self} into {count} parts")
        return self.split([self._extent(axis) // count] * count, axis)

    @familiar
    def gather(self, indices: Movable) -> Self:
        """`self[indices]` along axis 0. An index outside it is an error at run time."""
        return type(self)(build.gather(self.node, node_of(indices)))

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Self:
        items = list(key) if isinstance(key, tuple) else [key]
        unnamed = self.rank - sum(item is not None and item is not ... for item in items)
        if unnamed < 0 or sum(item is ... for item in items) > 1:
            raise type_error(f"too many indices for {self}")
        result, axis = self, 0
        for item in items:
            if item is ...:
                axis += unnamed
            elif item is None:
                result, axis = result.unsqueeze(axis), axis + 1
            elif isinstance(item, slice):
                result, axis = result._strided(axis, item.start, item.stop, item.step), axis + 1
            else:
                result = result._picked(axis, item)
        return result

    def _extent(self, axis: int) -> Size:
        return self.shape[self.axis(axis)]

    def _picked(self, axis: int, position: Size | Movable) -> Self:
        if isinstance(position, Movable):
            if position.rank:
                raise type_error(f"an index must be one integer, not {position}", _BY_GATHERING)
            return type(self)(build.index(self.moveaxis(axis, 0).node, [position.node]))
        return self.slice(axis, _from_front(position, self.shape[axis]), 1).squeeze(axis)

    def _strided(self, axis: int, start: Size | None, stop: Size | None, step: int | None) -> Self:
        extent = self.shape[axis]
        if step is not None:
            _require_whole(step)
        if isinstance(step, Integral) and step < 0:
            start, stop = (None if each is None else -1 - each for each in (start, stop))
            return self.flip(axis)._strided(axis, start, stop, -step)
        start = 0 if start is None else _from_front(start, extent)
        if bounds(start)[1] < 0:
            start = 0
        stop = extent if stop is None else _from_front(stop, extent)
        if bounds(stop - extent)[0] > 0:
            stop = extent
        part = self.slice(axis, start, stop - start)
        return part if step in (None, 1) else part.window(axis, 1, step).squeeze(-1)


def node_of(tensor: object) -> Node:
    """The node of what must be a tensor, since nothing gives it a dtype."""
    if not isinstance(tensor, Movable):
        fix = "make one with asarray or full"
        raise type_error(f"expected a tensor, not {tensor!r:.60}", fix)
    return tensor.node


def _shape(sizes: Sequence[Size | Sequence[Size]]) -> Shape:
    listed = (size for each in sizes for size in (each if isinstance(each, Sequence) else [each]))
    return tuple(map(as_size, listed))


def _fill_in(shape: Shape, total: Size) -> Shape:
    """`shape` with its -1 replaced so that it has `total` elements."""
    known = math.prod(size for size in shape if size != -1)
    missing = divide_exactly(total, known)
    if missing is None and isinstance(total, Expr) and isinstance(known, int) and known > 0:
        missing = total // known  # Whether it divides depends on the symbols' values.
    if missing is None or shape.count(-1) > 1:
        raise type_error(f"can't arrange {total} elements as {format_shape(shape)}")
    return tuple(missing if size == -1 else size for size in shape)


def _require_whole(index: object) -> None:
    if not isinstance(index, Integral | Expr):
        fix = _BY_GATHERING if isinstance(index, list) or getattr(index, "shape", None) else None
        raise type_error(f"a position or a step must be an integer, not {index!r:.60}", fix)


def _from_front(position: Size, extent: Size) -> Size:
    _require_whole(position)
    position = as_size(position)
    return extent + position if bounds(position)[1] < 0 else position
