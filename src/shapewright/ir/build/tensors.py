"""Ops that move or fold the elements of a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from shapewright.dims import Size, at_most
from shapewright.ir.build.checks import (
    INDEX_DTYPES,
    as_shape,
    as_size,
    describe,
    prove_inside,
    require_alike,
    require_axis,
    require_dtype,
    require_values,
    surely_less,
)
from shapewright.ir.build.interning import interned
from shapewright.ir.build.scalars import (
    ARITHMETIC,
    NUMBERS,
    as_offset,
    const,
    scalar_of,
)
from shapewright.ir.errors import type_error
from shapewright.ir.nodes import DType, Node, Op, Scalar, Shape, format_shape


def element_count(shape: Shape) -> Size:
    """The product of the sizes."""
    return math.prod(shape)


def reshape(x: Node, shape: Iterable[Size]) -> Node:
    """The same row-major sequence in another shape."""
    require_values(Op.RESHAPE, x)
    shape = as_shape(shape)
    before, after = element_count(x.shape), element_count(shape)
    if surely_less(before, after) or surely_less(after, before):
        raise type_error(
            f"can't reshape {format_shape(x.shape)} to {format_shape(shape)}:"
            f" {before} elements would become {after}"
        )
    return interned(Op.RESHAPE, (x,), x.dtype, shape)


def permute(x: Node, order: Iterable[int]) -> Node:
    """Axis k of the result is axis `order[k]` of `x`."""
    require_values(Op.PERMUTE, x)
    order = tuple(order)
    if len(order) != len(x.shape) or set(order) != set(range(len(order))):
        raise type_error(f"{format_shape(order)} does not list each axis of {describe(x)} once")
    return interned(Op.PERMUTE, (x,), x.dtype, tuple(x.shape[axis] for axis in order), order=order)


def pad(x: Node, pads: Iterable[tuple[Size, Size]], value: Scalar = 0) -> Node:
    """Surround `x` with `value`; `pads` has a (before, after) pair for each axis."""
    require_values(Op.PAD, x)
    pads = tuple((as_size(before), as_size(after)) for before, after in pads)
    if len(pads) != len(x.shape):
        raise type_error(f"pad needs two amounts for each axis of {describe(x)}")
    if any(surely_less(amount, 0) for pair in pads for amount in pair):
        raise type_error("pad amounts can't be negative", "use shrink to remove elements")
    if value:
        require_dtype("a pad with a value", x.dtype, ARITHMETIC)
    shape = tuple(left + size + right for size, (left, right) in zip(x.shape, pads, strict=True))
    return interned(Op.PAD, (x,), x.dtype, shape, pads=pads, value=scalar_of(value, x.dtype))


def shrink(x: Node, offsets: Iterable[Node | Size], shape: Iterable[Size]) -> Node:
    """The box of `shape` that starts at `offsets`."""
    require_values(Op.SHRINK, x)
    starts, shape = tuple(map(as_offset, offsets)), as_shape(shape)
    if not len(starts) == len(shape) == len(x.shape):
        raise type_error(
            f"shrink needs an offset and a size for each axis of {describe(x)},"
            f" but has {len(starts)} and {len(shape)}"
        )
    for axis, start in enumerate(starts):
        prove_inside(f"the offset on axis {axis}", start, shape[axis], x.shape[axis])
    return interned(Op.SHRINK, (x, *starts), x.dtype, shape)


def expand(x: Node, shape: Iterable[Size]) -> Node:
    """Repeat a scalar, or the axes of size 1."""
    require_values(Op.EXPAND, x)
    shape = as_shape(shape)
    grows = len(x.shape) == len(shape) and all(
        old in (1, new) for old, new in zip(x.shape, shape, strict=True)
    )
    if not shape or (x.shape and not grows):
        raise type_error(
            f"can't expand {format_shape(x.shape)} to {format_shape(shape)}:"
            " same rank, and only size-1 axes grow"
        )
    return interned(Op.EXPAND, (x,), x.dtype, shape)


def full(value: Scalar, dtype: DType, shape: Shape) -> Node:
    """A literal, expanded to `shape` unless that is a scalar's."""
    return expand(const(value, dtype), shape) if shape else const(value, dtype)


def stack(parts: Sequence[Node]) -> Node:
    """Join values of one shape along a new leading axis."""
    if not parts:
        raise type_error("stack needs at least one value")
    require_alike(Op.STACK, *parts)
    return interned(Op.STACK, tuple(parts), parts[0].dtype, (len(parts), *parts[0].shape))


def index(x: Node, indices: Iterable[Node | Size]) -> Node:
    """Pick one position on each leading axis, and drop those axes."""
    require_values(Op.INDEX, x)
    positions = tuple(map(as_offset, indices))
    if not 1 <= len(positions) <= len(x.shape):
        raise type_error(f"can't index {describe(x)} with {len(positions)} indices")
    for axis, position in enumerate(positions):
        prove_inside(f"the index on axis {axis}", position, 1, x.shape[axis])
    return interned(Op.INDEX, (x, *positions), x.dtype, x.shape[len(positions) :])


def reduce(x: Node, op: Op, pop: int = 1, block: int = 0) -> Node:
    """Fold away the `pop` leading axes, in row-major order.

    With a `block`, floats are added that many at a time, and the blocks' sums are added in f64.
    """
    require_values(Op.REDUCE, x)
    require_dtype("reduce", x.dtype, NUMBERS)
    if op not in (Op.ADD, Op.MUL, Op.MAX):
        raise type_error(f"reduce folds with add, mul or max, not {op.value}")
    if not 1 <= pop <= len(x.shape):
        raise type_error(f"can't reduce {pop} axes of {describe(x)}")
    if block < 0 or (block and op is not Op.ADD):
        raise type_error("only op=add takes a block, and it can't be negative")
    if not x.dtype.is_float or at_most(element_count(x.shape[:pop]), block):
        block = 0
    return interned(Op.REDUCE, (x,), x.dtype, x.shape[pop:], op=op, pop=pop, block=block)


def stage(x: Node) -> Node:
    """`x`, which a compiler must compute once into memory."""
    require_values(Op.STAGE, x)
    return interned(Op.STAGE, (x,), x.dtype, x.shape)


def iota(length: Size) -> Node:
    """0, 1, ..., length - 1 as i64."""
    return interned(Op.IOTA, (), DType.I64, as_shape((length,)))


def window(x: Node, axis: int, size: Size, stride: int = 1, dilation: int = 1) -> Node:
    """Sliding windows: `result[.., p, .., t] = x[.., p*stride + t*dilation, ..]`."""
    require_axis(Op.WINDOW, x, axis)
    (size,) = as_shape((size,))
    if stride < 1 or dilation < 1:
        raise type_error("a window's stride and dilation must be positive")
    extent = (size - 1) * dilation + 1
    if surely_less(x.shape[axis], extent):
        raise type_error(f"a window over {extent} elements does not fit in {x.shape[axis]}")
    positions = (x.shape[axis] - extent) // stride + 1
    shape = (*x.shape[:axis], positions, *x.shape[axis + 1 :], size)
    return interned(
        Op.WINDOW, (x,), x.dtype, shape, axis=axis, size=size, stride=stride, dilation=dilation
    )


def flip(x: Node, axis: int) -> Node:
    """Reverse one axis."""
    require_axis(Op.FLIP, x, axis)
    return interned(Op.FLIP, (x,), x.dtype, x.shape, axis=axis)


def concat(parts: Sequence[Node], axis: int) -> Node:
    """Join values along an existing axis."""
    if not parts:
        raise type_error("concat needs at least one value")
    first = parts[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        require_axis(Op.CONCAT, part, axis)
        if (part.dtype, part.shape[:axis], part.shape[axis + 1 :]) != (first.dtype, before, after):
            raise type_error(f"can't concat {describe(first)} and {describe(part)} on axis {axis}")
    length = sum(part.shape[axis] for part in parts)
    return interned(Op.CONCAT, tuple(parts), first.dtype, (*before, length, *after), axis=axis)


def gather(table: Node, indices: Node) -> Node:
    """`table[indices]`. An index outside the table is an error when the program runs."""
    require_axis(Op.GATHER, table, 0)
    require_values(Op.GATHER, indices)
    require_dtype("gather's index", indices.dtype, INDEX_DTYPES)
    return interned(Op.GATHER, (table, indices), table.dtype, (*indices.shape, *table.shape[1:]))
