"""Constants and elementwise ops."""

from __future__ import annotations

import math
import struct

from shapewright.dims import Size
from shapewright.ir.build.checks import (
    as_size,
    describe,
    require_alike,
    require_dtype,
    require_values,
)
from shapewright.ir.build.interning import interned
from shapewright.ir.errors import type_error
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import ACCURATE_MATH, BINARY, RECIPE_MATH, DType, Node, Op, Scalar

INTEGERS = (DType.I32, DType.I64)
FLOATS = (DType.F32, DType.F64)
NUMBERS = (*INTEGERS, *FLOATS)
ARITHMETIC = (*NUMBERS, DType.BOOL)

_OPERAND_DTYPES: dict[Op, tuple[DType, ...]] = {
    **dict.fromkeys((Op.ADD, Op.MUL, Op.MAX, Op.CMPLT), ARITHMETIC),
    **dict.fromkeys((Op.SHL, Op.DIV, Op.MOD), INTEGERS),
    **dict.fromkeys((Op.RECIP, Op.DIVF, *ACCURATE_MATH), FLOATS),
    **dict.fromkeys(RECIPE_MATH, (DType.F32,)),
    Op.XOR: (*INTEGERS, DType.BOOL),
}

FLOAT32_MAX = (2 - 2**-23) * 2.0**127


def scalar_of(value: Scalar, dtype: DType) -> Scalar:
    """The Python scalar that stands for `value` in `dtype`. Floats round; integers must fit."""
    if dtype is DType.BOOL:
        return bool(value)
    if dtype.is_integer:
        low, high = WHOLE_RANGE[dtype]
        if not low <= value <= high or value != int(value):
            raise type_error(f"{value} is not a value of {dtype.value}")
        return int(value)
    if dtype is DType.F64:
        return float(value)
    try:
        return float(struct.unpack("<f", struct.pack("<f", float(value)))[0])
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def const(value: Scalar, dtype: DType) -> Node:
    """A scalar literal."""
    require_dtype("const", dtype, ARITHMETIC)
    return interned(Op.CONST, (), dtype, (), value=scalar_of(value, dtype))


def size(value: Size) -> Node:
    """A size as an i64 scalar: a literal unless it is symbolic."""
    value = as_size(value)
    if isinstance(value, int):
        return const(value, DType.I64)
    return interned(Op.SIZE, (), DType.I64, (), size=value)


def as_offset(offset: Node | Size) -> Node:
    """An offset or index as a node. An integer becomes an i32 where it fits."""
    if isinstance(offset, Node):
        return offset
    offset = as_size(offset)
    low, high = WHOLE_RANGE[DType.I32]
    fits = isinstance(offset, int) and low <= offset <= high
    return const(offset, DType.I32) if isinstance(offset, int) and fits else size(offset)


def elementwise(op: Op, *operands: Node) -> Node:
    """Any elementwise op but the two casts."""
    arity = 3 if op is Op.WHERE else 2 if op in BINARY else 1
    if len(operands) != arity:
        raise type_error(f"{op.value} takes {arity} operand(s), not {len(operands)}")
    last = operands[-1]
    if op is Op.WHERE:
        condition = operands[0]
        require_values(op, condition)
        require_alike(op, *operands[1:])
        if condition.dtype is not DType.BOOL or condition.shape != last.shape:
            raise type_error(
                f"where needs a bool condition shaped like {describe(last)},"
                f" not {describe(condition)}"
            )
    else:
        require_alike(op, *operands)
        if op is not Op.DETACH:
            require_dtype(op.value, last.dtype, _OPERAND_DTYPES[op])
    return interned(op, operands, DType.BOOL if op is Op.CMPLT else last.dtype, last.shape)


def cast(x: Node, dtype: DType) -> Node:
    """Convert each element. The 16-bit floats convert to and from f32 only."""
    require_values(Op.CAST, x)
    if dtype is DType.VOID:
        raise type_error("nothing can be cast to void")
    if dtype is DType.I8:
        require_dtype("a cast to i8", x.dtype, (DType.I8, *INTEGERS))
    for half, other in ((dtype, x.dtype), (x.dtype, dtype)):
        if half in (DType.F16, DType.BF16):
            require_dtype(f"a cast to or from {half.value}", other, (half, DType.F32))
    return interned(Op.CAST, (x,), dtype, x.shape)


def bitcast(x: Node, dtype: DType) -> Node:
    """The same bits as another dtype of the same width."""
    require_values(Op.BITCAST, x)
    require_dtype("bitcast", x.dtype, NUMBERS)
    same_width = tuple(each for each in NUMBERS if each.itemsize == x.dtype.itemsize)
    require_dtype(f"a bitcast of {x.dtype.value}", dtype, same_width)
    return interned(Op.BITCAST, (x,), dtype, x.shape)
