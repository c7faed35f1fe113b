"""Vector approximations of f32 functions, good to a few ulp for every argument.

The fitted coefficients minimise the largest relative error, which is given beside them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from shapewright.compiler.arithmetic.terms import Term
from shapewright.ir.nodes import DType

_SIGN = -(2**31)
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
# The first part has few enough bits for its product with any exponent to be exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH

# (e^r - 1 - r) / r² for |r| <= ln(2)/2: 1.3e-8.
_EXP = (0.0013882518, 0.00836653816, 0.0416672004, 0.166665435, 0.499999982)
# erf(x) / x as a ratio of polynomials in x², up to where erf rounds to 1: 1.9e-8.
_ERF_LIMIT = 4.2  # The ratio is safely above 1 here.
_ERF_ABOVE = (2.05008766e-6, 0.000284883444, 0.00376563667, 0.052748785, 0.190406889, 1.12837915)
_ERF_BELOW = (3.80917565e-5, 0.0011625408, 0.0149692559, 0.114109292, 0.502076453, 1.0)
# Taylor series: (2 atanh(s) - 2s) / s³ and sin(πr) / r, both in the square of the argument.
_ATANH = (2 / 9, 2 / 7, 2 / 5, 2 / 3)
_SINE = tuple(
    (-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(6, -1, -1)
)
# The first 196 bits of 1/π. Each 28-bit piece times an f32 is exact in f64.
_INVERSE_PI = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820F
_INVERSE_PI_PIECES = tuple(
    math.ldexp(_INVERSE_PI >> (196 - bits) & (2**28 - 1), -bits) for bits in range(28, 197, 28)
)


def exp(x: Term) -> Term:
    # At -176 both factors are 0. A product that underflows to 0, as each masked score's would,
    # takes Intel's cores over a hundred cycles.
    exponent, rest = _reduce_exponent(x.clamp(-176, 89), 2 * _EXPONENT_BIAS)
    half = exponent >> 1  # Two factors reach the subnormals and infinity, where one could not.
    return rest.polynomial((*_EXP, 1, 1)) * _power_of_two(half) * _power_of_two(exponent - half)


def one_plus_exp(x: Term) -> Term:
    """The logistic function's divisor, in which no subnormal can show."""
    exponent, rest = _reduce_exponent(x.clamp(-20, 89), _EXPONENT_BIAS - 1)
    return rest.polynomial([2 * each for each in (*_EXP, 1, 1)]).fma(_power_of_two(exponent), 1)


def expm1(x: Term) -> Term:
    exponent, rest = _reduce_exponent(x.clamp(-20, 89), _EXPONENT_BIAS - 1)
    half = _power_of_two(exponent)
    return (abs(x) < 2**-26).select(x, _small_expm1(rest).fma(half, half - 0.5) * 2)


def tanh(x: Term) -> Term:
    size = abs(x)
    exponent, rest = _reduce_exponent((size > 10).select(10, size) * 2, _EXPONENT_BIAS)
    scale = _power_of_two(exponent)
    grown = _small_expm1(rest).fma(scale, scale - 1)
    return _with_sign_of(x, grown / (grown + 2))


def erf(x: Term) -> Term:
    x = x.clamp(-_ERF_LIMIT, _ERF_LIMIT)
    square = x * x
    return (x * square.polynomial(_ERF_ABOVE) / square.polynomial(_ERF_BELOW)).clamp(-1, 1)


def log(x: Term) -> Term:
    return log_by_series(x, _ATANH, _LN2_HIGH, _LN2_LOW)


def log_by_series(x: Term, atanh: Sequence[float], ln2_high: float, ln2_low: float) -> Term:
    """For f32 or f64, given constants of that precision."""
    places, least_normal = (52, 2.0**-1022) if x.dtype is DType.F64 else (23, 2.0**-126)
    subnormal = x < least_normal
    bits = subnormal.select(x * 2**places, x).bits()
    exponent = (bits - x.like(math.sqrt(0.5)).bits()) >> places
    excess = (bits - (exponent << places)).bitcast(x.dtype) - 1
    power = subnormal.select(exponent - places, exponent).convert(x.dtype)
    s = excess / (excess + 2)
    # ln(1 + e) = 2 atanh(s), and 2s = e - s*e keeps the leading term exact.
    small = s.fma((s * s) * (s * s).polynomial(atanh) - excess, power * ln2_low)
    result = power.fma(ln2_high, excess + small)
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return _is_positive_and_finite(x).select(result, special)


def log1p(x: Term) -> Term:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    result = log(rounded) + _is_positive_and_finite(rounded).select(lost, 0)
    return x.equals(0).select(x, result)


def sin(x: Term) -> Term:
    return x.equals(0).select(x, _sine(x, 0.0))


def cos(x: Term) -> Term:
    return _sine(x, 0.5)


def _sine(x: Term, half_turns_ahead: float) -> Term:
    wide = x.convert(DType.F64)
    half_turns = wide.like(half_turns_ahead)
    for piece in _INVERSE_PI_PIECES:
        product = wide * piece
        half_turns = half_turns + (product * 0.5).round().fma(-2, product)
    nearest = half_turns.round()
    rest = half_turns - nearest
    sine = rest * (rest * rest).polynomial(_SINE)
    is_even = (nearest * 0.5).round().equals(nearest * 0.5)
    return is_even.select(sine, sine * -1).convert(DType.F32)


def _reduce_exponent(x: Term, bias: int) -> tuple[Term, Term]:
    """For `exp(x) = 2^n * exp(r)`: an integer whose low bits are `n + bias`, and `r`."""
    shifted = x.fma(1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    return shifted.bits(), whole.fma(-_LN2_LOW, whole.fma(-_LN2_HIGH, x))


def _small_expm1(x: Term) -> Term:
    return (x * x).fma(x.polynomial(_EXP), x)


def _power_of_two(biased_exponent: Term) -> Term:
    return (biased_exponent << _MANTISSA_BITS).bitcast(DType.F32)


def _with_sign_of(x: Term, magnitude: Term) -> Term:
    return (magnitude.bits() | (x.bits() & _SIGN)).bitcast(DType.F32)


def _is_positive_and_finite(x: Term) -> Term:
    return (x > 0) & (x < math.inf)
