"""LLVM's spelling of types, constants and lane-wise operations."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence

import numpy as np

from shapewright.compiler.loops.statements import Code, Value
from shapewright.ir.nodes import DType

_TYPES = {
    DType.BOOL: "i1",
    DType.I8: "i8",
    DType.I32: "i32",
    DType.I64: "i64",
    DType.F32: "float",
    DType.F64: "double",
    # These are only moved and converted.
    DType.F16: "i16",
    DType.BF16: "i16",
}
_INTEGER_OPS = {
    Code.ADD: "add",
    Code.SUB: "sub",
    Code.MUL: "mul",
    Code.DIV: "sdiv",
    Code.REM: "srem",
    Code.AND: "and",
    Code.OR: "or",
    Code.XOR: "xor",
    Code.SHL: "shl",
    Code.SHR: "ashr",
    Code.LESS: "icmp slt",
    Code.EQUAL: "icmp eq",
}
_FLOAT_OPS = {
    Code.ADD: "fadd",
    Code.SUB: "fsub",
    Code.MUL: "fmul",
    Code.DIV: "fdiv",
    Code.LESS: "fcmp olt",
    Code.EQUAL: "fcmp oeq",
}
_INTRINSICS = {Code.FMA: "llvm.fmuladd", Code.SQRT: "llvm.sqrt", Code.ROUND: "llvm.rint"}


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


def stored_dtype(dtype: DType) -> DType:
    return DType.I8 if dtype is DType.BOOL else dtype


def constant(numbers: Sequence[float], dtype: DType) -> str:
    is_splat = numbers[0] != 0 and numbers.count(numbers[0]) == len(numbers)  # 0.0 == -0.0
    texts = [_number(number, dtype) for number in numbers[: 2 if is_splat else None]]
    if len(texts) == 1:
        return texts[0]
    if len(set(texts)) == 1:
        return f"splat ({_TYPES[dtype]} {texts[0]})"
    return f"<{', '.join(f'{_TYPES[dtype]} {text}' for text in texts)}>"


def operation(value: Value, names: Sequence[str]) -> str:
    """The right-hand side of a lane-wise instruction whose operands have these names."""
    result = type_name(value.dtype, value.lanes)
    typed = [
        f"{type_name(o.dtype, o.lanes)} {n}" for o, n in zip(value.operands, names, strict=True)
    ]
    source = value.operands[0].dtype
    match value.code:
        case Code.SELECT:
            return f"select {', '.join(typed)}"
        case Code.BITCAST:
            return f"bitcast {typed[0]} to {result}"
        case Code.CONVERT:
            return f"{_conversion(source, value.dtype)} {typed[0]} to {result}"
        case code if code in _INTRINSICS:
            suffix = (f"v{value.lanes}" if value.lanes > 1 else "") + source.value
            return f"call {result} @{_INTRINSICS[value.code]}.{suffix}({', '.join(typed)})"
    return (
        f"{(_FLOAT_OPS if _is_real(source) else _INTEGER_OPS)[value.code]} {typed[0]}, {names[1]}"
    )


def _is_real(dtype: DType) -> bool:
    return dtype in (DType.F32, DType.F64)


def _number(number: float, dtype: DType) -> str:
    if not _is_real(dtype):
        return str(int(number))
    if number == 0:
        return repr(float(number))
    with np.errstate(over="ignore"):
        rounded = float(np.float32(number)) if dtype is DType.F32 else number
    return "0x" + struct.pack(">d", rounded).hex()


def _conversion(source: DType, result: DType) -> str:
    widens = result.itemsize > source.itemsize
    if _is_real(source):
        return ("fpext" if widens else "fptrunc") if _is_real(result) else "fptosi"
    if source is DType.BOOL:
        return "uitofp" if _is_real(result) else "zext"
    return "sitofp" if _is_real(result) else "sext" if widens else "trunc"
