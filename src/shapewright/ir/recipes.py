"""`exp2`, `log2`, `sqrt` and `sin` in primitives. These steps define their bits."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan

from shapewright.ir.formulas import Term, where
from shapewright.ir.nodes import DType, Node, Op
from shapewright.ir.sugar import LN_2, floor

PI = 3.1415927
HALF_PI = 1.5707964

_EXPONENT_UNIT = 2**23
_EXPONENT_BIAS = 127

# fmt: off
_EXP2_SERIES = (
    1.5252734e-05, 0.0001540353, 0.0013333558, 0.009618129, 0.05550411, 0.2402265, LN_2, 1.0,
)
_LOG2_SERIES = (0.3205989, 0.41219857, 0.57707804, 0.9617967, 2.88539)
_SIN_SERIES = (
    1.6059044e-10, -2.5052108e-08, 2.7557319e-06, -0.0001984127, 0.008333334, -0.16666667, 1.0,
)
# fmt: on


def expand_recipe(node: Node) -> Node | None:
    """What `node` stands for, if it is one of the four."""
    recipe = _RECIPES.get(node.op)
    return recipe(Term(node.operands[0])).node if recipe else None


def _polynomial(z: Term, coefficients: tuple[float, ...]) -> Term:
    total = z.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * z + coefficient
    return total


def _clamp(x: Term, low: float, high: float) -> Term:
    return where(x < low, low, where(x > high, high, x))


def _power_of_two(exponent: Term) -> Term:
    return ((exponent + _EXPONENT_BIAS) * _EXPONENT_UNIT).bitcast(DType.F32)


def _exp2(x: Term) -> Term:
    x = _clamp(x, -150.0, 128.0)
    whole = floor(x + 0.5)
    exponent = whole.cast(DType.I32)
    half = exponent // 2  # Two factors, since 2^exponent itself may not be a normal f32.
    fraction = _polynomial(x - whole, _EXP2_SERIES)
    return fraction * _power_of_two(half) * _power_of_two(exponent - half)


def _log2(x: Term) -> Term:
    is_subnormal = x < 2.0**-126
    bits = where(is_subnormal, x * 2.0**23, x).bitcast(DType.I32)
    exponent = bits // _EXPONENT_UNIT - _EXPONENT_BIAS
    exponent = where(is_subnormal, exponent - 23, exponent)
    mantissa = (bits % _EXPONENT_UNIT + _EXPONENT_BIAS * _EXPONENT_UNIT).bitcast(DType.F32)
    is_high = mantissa > 1.4142135
    mantissa = where(is_high, mantissa * 0.5, mantissa)
    exponent = where(is_high, exponent + 1, exponent)
    ratio = (mantissa - 1.0) * (mantissa + 1.0).recip()
    result = exponent.cast(DType.F32) + ratio * _polynomial(ratio * ratio, _LOG2_SERIES)
    return _for_positive(x, result, at_zero=-inf)


def _sqrt(x: Term) -> Term:
    estimate = _exp2(_log2(x) * 0.5)
    return _for_positive(x, (estimate + x * estimate.recip()) * 0.5, at_zero=x)


def _for_positive(x: Term, result: Term, at_zero: Term | float) -> Term:
    """`result` for a finite positive `x`. Infinity and NaN stay, and a negative gives NaN."""
    return where(x < inf, where(x > 0.0, result, where(x < 0.0, x.like(nan), at_zero)), x)


def _sin(x: Term) -> Term:
    turns = floor(x * 0.15915494 + 0.5)
    angle = x + turns * -6.28125 + turns * -0.0019353072
    angle = where(angle > HALF_PI, -angle + PI, where(angle < -HALF_PI, -angle - PI, angle))
    angle = _clamp(angle, -HALF_PI, HALF_PI)
    return angle * _polynomial(angle * angle, _SIN_SERIES)


_RECIPES: dict[Op, Callable[[Term], Term]] = {
    Op.EXP2: _exp2,
    Op.LOG2: _log2,
    Op.SQRT: _sqrt,
    Op.SIN: _sin,
}
