"""Conditions that many constructors share.

A condition that holds for some values of the symbols and not for others passes here. `bind`
rebuilds every node with integers, which decides it.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable

from shapewright.dims import Expr, Size, bounds
from shapewright.ir.errors import InvalidProgramError, type_error
from shapewright.ir.nodes import MEMORY, DType, Node, Op, Shape, format_shape

INDEX_DTYPES = (DType.I32, DType.I64)


def surely_less(left: Size, right: Size) -> bool:
    """Whether `left < right` for every value of the symbols."""
    return bounds(left - right)[1] < 0


def as_size(size: Size) -> Size:
    """`size`, with a NumPy integer made a plain one."""
    return size if isinstance(size, Expr) else operator.index(size)


def as_shape(sizes: Iterable[Size]) -> Shape:
    """`sizes` as a shape, all of them positive."""
    shape = tuple(map(as_size, sizes))
    if any(surely_less(size, 1) for size in shape):
        raise type_error(f"sizes must be positive, but the shape is {format_shape(shape)}")
    return shape


def describe(node: Node) -> str:
    """A node's type, for messages."""
    if node.results:
        return f"all the results of {node.op.value}"
    if node.dtype is DType.VOID:
        return f"the void result of {node.op.value}"
    text = node.dtype.value + format_shape(node.shape)
    return f"memory of {text}" if node.op in MEMORY else text


def require_values(op: Op | str, *operands: Node) -> None:
    """Refuse memory and void."""
    for operand in operands:
        if operand.op in MEMORY or operand.dtype is DType.VOID:
            fix = "pick one with result" if operand.results else None
            raise type_error(
                f"{op} takes values, not {describe(operand)}",
                "read it with load first" if operand.op in MEMORY else fix,
            )


def require_alike(op: Op | str, first: Node, *others: Node) -> None:
    """Refuse anything but values of one dtype and shape."""
    require_values(op, first, *others)
    for other in others:
        if other.dtype is not first.dtype or other.shape != first.shape:
            raise type_error(
                f"{op} needs one dtype and shape, not {describe(first)} and {describe(other)}",
                "nothing converts or broadcasts by itself: use "
                + ("expand" if other.dtype is first.dtype else "cast"),
            )


def require_dtype(what: str, dtype: DType, allowed: tuple[DType, ...]) -> None:
    """Refuse a dtype that is not listed."""
    if dtype not in allowed:
        names = ", ".join(each.value for each in allowed)
        raise type_error(f"{what} takes {names}, not {dtype.value}")


def require_axis(op: Op, x: Node, axis: int) -> None:
    """Refuse an axis that `x` lacks."""
    require_values(op, x)
    if not 0 <= axis < len(x.shape):
        raise type_error(f"{op.value}: {describe(x)} has no axis {axis}")


def require_index(what: str, node: Node) -> None:
    """Refuse anything but an integer scalar."""
    if node.dtype not in INDEX_DTYPES or node.shape or node.op in MEMORY:
        raise type_error(f"{what} must be an i32 scalar, not {describe(node)}")


def prove_inside(what: str, offset: Node, length: Size, size: Size) -> None:
    """Refuse unless `length` elements from `offset` on lie within `size`."""
    require_index(what, offset)
    low, high = offset.interval
    if surely_less(low, 0):
        fault = f"it may be below 0 (the size is {size})"
    elif surely_less(size, high + length):
        fault = f"{high} + {length} exceeds the size {size}"
    else:
        return
    fix = None
    if low != high and not surely_less(size, length):
        fix = f"bring it into [0, {size - length}], for example with mod {size - length + 1}"
    raise InvalidProgramError(
        "E_UIR_BOUNDS", f"{what} lies in {offset.interval}, and {fault}", unproved=offset, fix=fix
    )
