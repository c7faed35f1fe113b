"""The meaning of each elementwise op, on arrays that broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shapewright.ir.arrays import NUMPY_DTYPES, Array, from_bfloat16
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import DType, Node, Op

Function = Callable[..., Any]


def function_of(node: Node) -> Function:
    """The function from the operands' arrays to the node's."""
    if node.op is Op.CAST:
        return partial(_cast, node.operands[0].dtype, node.dtype)
    if node.op is Op.BITCAST:
        return partial(_bitcast, node.dtype)
    return _FUNCTIONS[node.op]


def _maximum(a: Array, b: Array) -> Any:
    larger = np.maximum(a, b)
    if larger.dtype.kind != "f":
        return larger
    return np.where((a == 0) & (b == 0), a + b, larger)  # The sum is -0.0 only if both are.


def _shift_left(a: Array, b: Array) -> Any:
    return np.left_shift(a, b & (a.dtype.itemsize * 8 - 1))


def _divide(a: Array, b: Array) -> Any:
    return np.where(b == 0, -1, np.floor_divide(a, b))


def _remainder(a: Array, b: Array) -> Any:
    return np.where(b == 0, a, np.remainder(a, b))


def _cast(source: DType, target: DType, x: Array) -> Any:
    dtype = NUMPY_DTYPES[target]
    if source is target:
        return x
    if source is DType.BF16:
        return from_bfloat16(x)
    if target is DType.BF16:
        bits = _bitcast(DType.I32, x).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(dtype)
    if source.is_float and target.is_integer:
        least, most = WHOLE_RANGE[target]
        inside = np.where(np.abs(x) < -float(least), x, 0).astype(dtype)
        return np.where(x >= -float(least), most, np.where(x <= float(least), least, inside))
    return x.astype(dtype)


def _bitcast(target: DType, x: Array) -> Any:
    if x.dtype.kind == "f":
        x = np.where(np.isnan(x), np.nan, x)
    return x.view(NUMPY_DTYPES[target])


def _in_double(function: Function) -> Function:
    """Rounding a double result is as accurate as an oracle needs to be."""
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(x.dtype)


_FUNCTIONS: dict[Op, Function] = {
    Op.ADD: np.add,
    Op.MUL: np.multiply,
    Op.MAX: _maximum,
    Op.CMPLT: np.less,
    Op.XOR: np.bitwise_xor,
    Op.SHL: _shift_left,
    Op.DIV: _divide,
    Op.MOD: _remainder,
    Op.RECIP: lambda x: np.divide(1, x),
    Op.WHERE: np.where,
    Op.DETACH: lambda x: x,
    Op.DIVF: np.divide,
    Op.SQRTF: np.sqrt,
    Op.EXPF: _in_double(np.exp),
    Op.EXPM1F: _in_double(np.expm1),
    Op.LOGF: _in_double(np.log),
    Op.LOG1PF: _in_double(np.log1p),
    Op.SINF: _in_double(np.sin),
    Op.COSF: _in_double(np.cos),
    Op.TANHF: _in_double(np.tanh),
    Op.ERFF: _in_double(np.frompyfunc(math.erf, 1, 1)),
}
