"""Arithmetic and elementary functions, element by element."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from shapewright.importers import floats, integers
from shapewright.importers.onnx.operators.casts import converted
from shapewright.importers.onnx.operators.logic import is_less
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.values import Value, broadcast, broadcast_shape, invalid
from shapewright.tensor import DType, Tensor, floor, maximum, minimum, round_even, scalar, where

MAX_MULTIPLIED_POWER = 8
"""Each multiplication rounds, so a higher power of a float goes through its logarithm."""

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Acos": floats.acos,
    "Acosh": floats.acosh,
    "Asin": floats.asin,
    "Asinh": floats.asinh,
    "Atan": floats.atan,
    "Atanh": floats.atanh,
    "Cos": Tensor.cos,
    "Cosh": floats.cosh,
    "Erf": Tensor.erf,
    "Exp": Tensor.exp,
    "Expm1": Tensor.expm1,
    "Log": Tensor.log,
    "Log1p": Tensor.log1p,
    "Reciprocal": lambda x: 1 / x,
    "Sin": Tensor.sin,
    "Sinh": floats.sinh,
    "Sqrt": Tensor.sqrt,
    "Tan": floats.tan,
    "Tanh": Tensor.tanh,
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "Ceil": lambda x: -floor(-x),
    "Floor": floor,
    "Round": round_even,
}


def single_number(x: Value) -> float | None:
    """The one element of a constant."""
    known = x.constant() if set(x.shape) <= {1} else None
    return None if known is None else known.item()


def real(x: Value) -> Tensor:
    """Floats as they are, and integers as f64."""
    return x.tensor if x.tensor.dtype.is_float else converted(x, np.dtype(np.float64)).tensor


@operator(*_FUNCTIONS)
def function(x: Value, *, node: Site) -> Tensor:
    return _FUNCTIONS[node.op_type](real(x))


@operator(*_ROUNDINGS, exact=True)
def rounding(x: Value, *, node: Site) -> Tensor:
    whole = _ROUNDINGS[node.op_type](x.tensor)
    return where(whole.cast(DType.BOOL), whole, x.tensor * 0)  # A zero keeps the sign.


@operator("Neg")
def neg(x: Value) -> Tensor:
    return -x.tensor


@operator("Abs", uint64=True)
def absolute(x: Value) -> Tensor:
    return x.tensor if x.dtype.kind == "u" else floats.magnitude(x.tensor)


@operator("Sign", exact=True)
def sign(x: Value) -> Tensor:
    if x.dtype.kind == "u":
        return x.tensor.cast(DType.BOOL)
    return where(x.tensor > 0, 1, where(x.tensor < 0, -1, x.tensor))


@operator("Add", "Sum", uint64=True)
def add(*terms: Value) -> Tensor:
    return reduce(Tensor.__add__, broadcast(*terms))


@operator("Mean")
def mean(*terms: Value) -> Tensor:
    return add(*terms) / len(terms)


@operator("Sub", uint64=True)
def sub(a: Value, b: Value) -> Tensor:
    left, right = broadcast(a, b)
    return left - right


@operator("Mul", uint64=True)
def mul(a: Value, b: Value) -> Tensor:
    left, right = broadcast(a, b)
    return left * right


@operator("Div", uint64=True)
def div(a: Value, b: Value) -> Tensor:
    left, right = broadcast(a, b)
    if left.dtype.is_float:
        return left / right
    return integers.divide(left, right, unsigned=a.dtype == np.uint64)


@operator("Mod", uint64=True)
def mod(a: Value, b: Value, *, fmod: int) -> Tensor:
    if fmod not in (0, 1):
        raise invalid(f"fmod must be 0 or 1, not {fmod}")
    left, right = broadcast(a, b)
    if not left.dtype.is_float:
        return left - div(a, b) * right if fmod or a.dtype == np.uint64 else left % right
    return (floats.fmod if fmod else floats.floored_remainder)(left, right)


@operator("Pow", uint64=True)
def power(x: Value, y: Value) -> Tensor:
    base, exponent = broadcast(x, y)
    known = single_number(y)
    if base.dtype.is_float:
        if known is not None and abs(known) <= MAX_MULTIPLIED_POWER and known * 2 % 1 == 0:
            return (base ** float(known)).expand(broadcast_shape(base.shape, exponent.shape))
        return floats.power(base, real(Value(exponent, y.dtype)))
    if known is not None and 0 <= known < 64 and known % 1 == 0:
        base = base.expand(broadcast_shape(base.shape, exponent.shape))
        return reduce(Tensor.__mul__, [base] * int(known), scalar(1, base.dtype).expand(base.shape))
    if y.dtype == np.uint64:  # Powers repeat, modulo 2^64, with a period that divides 2^62.
        exponent = where(exponent < 0, exponent % 2**62 + 2**62, exponent)
    whole = integers.power(base, exponent.cast(DType.I64) if exponent.dtype.is_float else exponent)
    if not exponent.dtype.is_float:
        return whole
    # A root that is whole must not be rounded down from just below itself.
    root = floats.power(base.cast(DType.F64), exponent) * (1 + 2.0**-50)
    return where(floor(exponent) < exponent, root.cast(base.dtype), whole)


def _greater(a: Value, b: Value) -> Value:
    left, right = broadcast(a, b)
    is_plain = a.dtype != np.uint64
    return Value(maximum(left, right) if is_plain else where(is_less(a, b), right, left), a.dtype)


def _lesser(a: Value, b: Value) -> Value:
    left, right = broadcast(a, b)
    is_plain = a.dtype != np.uint64
    return Value(minimum(left, right) if is_plain else where(is_less(b, a), right, left), a.dtype)


@operator("Max", exact=True)
def greatest(*operands: Value) -> Value:
    return reduce(_greater, operands)


@operator("Min", exact=True)
def least(*operands: Value) -> Value:
    return reduce(_lesser, operands)


@operator("Clip", uint64=True)
def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Tensor:
    for bound, is_upper in ((min, False), (max, True)):
        if bound is not None:
            limit = Value(bound.tensor.reshape(), x.dtype)
            is_beyond = is_less(limit, x) if is_upper else is_less(x, limit)
            x = Value(where(is_beyond, limit.tensor, x.tensor), x.dtype)
    return x.tensor
