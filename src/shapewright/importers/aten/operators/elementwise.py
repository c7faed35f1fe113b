"""Arithmetic and elementary functions, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from shapewright import tensor
from shapewright.importers import floats, integers
from shapewright.importers.aten.operands import Number, Operand, converted, together
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.values import Value, broadcast_shape
from shapewright.tensor import DType, Tensor, floor, maximum, minimum, round_even, where

_MAX_MULTIPLIED_POWER = 8

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{
        name: getattr(Tensor, name)
        for name in ("cos", "erf", "exp", "expm1", "log", "log1p", "sin", "sqrt", "tanh")
    },
    **{
        name: getattr(floats, name)
        for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh", "tan")
    },
    "abs": floats.magnitude,
    "exp2": lambda x: (x.cast(DType.F64) * math.log(2)).exp(),
    "log2": lambda x: x.cast(DType.F64).log() / math.log(2),
    "log10": lambda x: x.cast(DType.F64).log() / math.log(10),
    "neg": Tensor.__neg__,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.sqrt(),
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "ceil": lambda x: -floor(-x),
    "floor": floor,
    "round": round_even,
    "trunc": lambda x: where(x < 0, -floor(-x), floor(x)),
}


@operator(*_FUNCTIONS)
def function(x: Value, *, node: Site) -> Tensor:
    return _FUNCTIONS[node.name](converted(x, node.dtype))


@operator(*_ROUNDINGS, exact=True)
def rounding(x: Value, *, node: Site) -> Tensor:
    return _ROUNDINGS[node.name](x.tensor) if x.tensor.dtype.is_float else x.tensor


@operator("sign", "sgn", exact=True)
def sign(x: Value) -> Tensor:
    return x.tensor if x.dtype == np.bool_ else where(x.tensor > 0, 1, where(x.tensor < 0, -1, 0))


@operator("add.Tensor|Scalar", "sub.Tensor|Scalar", "rsub.Tensor|Scalar")
def add(a: Operand, b: Operand, factor: Number = 1, *, alpha: Number = 1, node: Site) -> Tensor:
    """The overloads for a scalar take `alpha` by position."""
    left, right = together(node.dtype, *((b, a) if node.name == "rsub" else (a, b)))
    if (weight := factor * alpha) != 1:  # type: ignore[operator]
        right = right * converted(weight, node.dtype)
    return left + right if node.name == "add" else left - right


@operator("mul.Tensor|Scalar")
def mul(a: Operand, b: Operand, *, node: Site) -> Tensor:
    left, right = together(node.dtype, a, b)
    return left * right


@operator("div.Tensor|Scalar|Tensor_mode|Scalar_mode", "true_divide.Tensor", "floor_divide")
def div(a: Operand, b: Operand, *, rounding_mode: str | None = None, node: Site) -> Tensor:
    left, right = together(node.dtype, a, b)
    if rounding_mode == "trunc":
        is_float = left.dtype.is_float
        return _ROUNDINGS["trunc"](left / right) if is_float else integers.divide(left, right)
    if rounding_mode is None and node.name != "floor_divide":
        return left / right
    if not left.dtype.is_float:
        return left // right
    # The rounded quotient may be whole where the true one is just below that.
    rest = floats.fmod(left, right)
    whole = round_even((left - rest) / right)
    floored = where(rest.cast(DType.BOOL) & ((rest < 0) ^ (right < 0)), whole - 1, whole)
    return where(right.cast(DType.BOOL), floored, left / right)


@operator("remainder.Tensor|Scalar|Scalar_Tensor", "fmod.Tensor|Scalar")
def remainder(a: Operand, b: Operand, *, node: Site) -> Tensor:
    left, right = together(node.dtype, a, b)
    if left.dtype.is_float:
        return (floats.fmod if node.name == "fmod" else floats.floored_remainder)(left, right)
    return left - integers.divide(left, right) * right if node.name == "fmod" else left % right


@operator("pow.Tensor_Scalar|Tensor_Tensor|Scalar")
def power(x: Operand, y: Operand, *, node: Site) -> Tensor:
    base, exponent = together(node.dtype, x, y)
    if not base.dtype.is_float:
        return integers.power(base.expand(broadcast_shape(base.shape, exponent.shape)), exponent)
    if isinstance(y, int | float) and abs(y) <= _MAX_MULTIPLIED_POWER and y * 2 % 1 == 0:
        return base ** float(y)
    return floats.power(base, exponent)


@operator("atan2")
def atan2(a: Value, b: Value, *, node: Site) -> Tensor:
    y, x = together(node.dtype, a, b)
    rise, run = floats.magnitude(y), floats.magnitude(x)
    # Two zeros and two infinities have no quotient.
    slope = where(tensor.equal(rise, run), rise.cast(DType.BOOL).cast(y.dtype), rise / run)
    angle = floats.atan(slope)
    return floats.with_sign_of(y, where(floats.bits(x) < 0, math.pi - angle, angle))


def _lesser(a: Tensor, b: Tensor) -> Tensor:
    return minimum(a, b) if a.dtype.is_float else where(b < a, b, a)


@operator("maximum", "clamp_min.default|Tensor")
def greater(a: Value, b: Operand, *, node: Site) -> Tensor:
    return maximum(*together(node.dtype, a, b))


@operator("minimum", "clamp_max.default|Tensor")
def lesser(a: Value, b: Operand, *, node: Site) -> Tensor:
    return _lesser(*together(node.dtype, a, b))


@operator("clamp.default|Tensor", "hardtanh")
def clamp(x: Value, low: Operand | None, high: Operand | None, *, node: Site) -> Tensor:
    result = converted(x, node.dtype)
    if (
        result.dtype.is_float
        and isinstance(low, int | float)
        and isinstance(high, int | float)
        and low <= high
    ):
        return tensor.clamp(result, low=float(low), high=float(high))
    for bound, limit in ((low, maximum), (high, _lesser)):
        if bound is not None:
            result = limit(*together(node.dtype, Value(result), bound))
    return result
