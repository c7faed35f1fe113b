"""Vector approximations of f64 functions, good to a few ulp for every argument.

They are plain series, chosen for being easy to check and not for speed.
"""

from __future__ import annotations

import functools
import math

from shapewright.compiler.arithmetic.functions import log_by_series
from shapewright.compiler.arithmetic.terms import Term
from shapewright.ir.nodes import DType

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
# The first part has few enough bits for its product with any exponent to be exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10

# (e^r - 1 - r) / r² for |r| <= ln(2)/2.
_EXP = tuple(1 / math.factorial(n) for n in range(14, 1, -1))
# These are in the square of the argument: (2 atanh(s) - 2s) / s³, sin(r) / r, cos(r), and
# erf(x) exp(x²) / x.
_ATANH = tuple(2 / n for n in range(23, 1, -2))
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, -1, -1))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(9, -1, -1))
_ERF = tuple(
    2 ** (n + 1) / math.prod(range(1, 2 * n + 2, 2)) / math.sqrt(math.pi) for n in range(32, -1, -1)
)
_ERF_SERIES_LIMIT = 2
_ERF_FRACTION_DEPTH = 48

_DIGIT = 26
"""Bits in a digit of a long integer. Sums of a few products of digits fit in an i64."""
_DIGITS = 7
"""Of the fraction of a turn. An f64 can be as near as 2^-63 of a turn to a zero of the sine."""


def exp(x: Term) -> Term:
    exponent, rest = _reduce_exponent(x.clamp(-746, 710))
    half = exponent >> 1  # Two factors reach the subnormals and infinity, where one could not.
    return (rest + 1) * _power_of_two(half) * _power_of_two(exponent - half)


def expm1(x: Term) -> Term:
    exponent, rest = _reduce_exponent(x.clamp(-40, 710))
    half = _power_of_two(exponent - 1)
    return (abs(x) < 2**-55).select(x, rest.fma(half, half - 0.5) * 2)


def tanh(x: Term) -> Term:
    grown = expm1(x.clamp(-20, 20) * 2)
    return grown / (grown + 2)


def erf(x: Term) -> Term:
    size = abs(x).clamp(0, 7)
    bell, fraction = exp(size * size * -1), size
    for depth in range(_ERF_FRACTION_DEPTH, 0, -1):
        fraction = size + x.like(depth / 2) / fraction
    far = x.like(1) - bell / (fraction * math.sqrt(math.pi))
    near = x * (bell * (size * size).polynomial(_ERF))
    return (size < _ERF_SERIES_LIMIT).select(near, (x < 0).select(far * -1, far))


def log(x: Term) -> Term:
    return log_by_series(x, _ATANH, _LN2_HIGH, _LN2_LOW)


def log1p(x: Term) -> Term:
    rounded = x + 1
    return (rounded.equals(1) | rounded.equals(math.inf)).select(
        x, log(rounded) * (x / (rounded - 1))
    )


def sin(x: Term) -> Term:
    sine = _sine(abs(x), 0)
    return (x.bits() < 0).select(sine * -1, sine)


def cos(x: Term) -> Term:
    return _sine(abs(x), 1)


def _sine(x: Term, quarters_ahead: int) -> Term:
    quarters, rest = _reduce_angle(x)
    is_small = x < math.pi / 4
    quarters, rest = is_small.select(0, quarters) + quarters_ahead, is_small.select(x, rest)
    square = rest * rest
    size = (
        (quarters & 1).equals(0).select(rest * square.polynomial(_SINE), square.polynomial(_COSINE))
    )
    return (x < math.inf).select((quarters & 2).equals(0).select(size, size * -1), math.nan)


def _reduce_angle(x: Term) -> tuple[Term, Term]:
    """The nearest number of quarter turns, and the rest, for `x >= 1/2`: Payne and Hanek's way."""
    bits, mask = x.bits(), 2**_DIGIT - 1
    mantissa = (bits & (2**_MANTISSA_BITS - 1)) | 2**_MANTISSA_BITS
    # The earlier bits of 1/2π give whole turns.
    skipped = (bits >> _MANTISSA_BITS) - (_EXPONENT_BIAS - 1)
    skipped = (skipped < 0).select(0, skipped)
    whole = (skipped * math.ceil(2**16 / _DIGIT)) >> 16
    shift = skipped - whole * _DIGIT
    digits = [bits.like(each) for each in _inverse_turn()]
    for step in (32, 16, 8, 4, 2, 1):
        stays = (whole & step).equals(0)
        digits = [stays.select(digits[n], digits[n + step]) for n in range(step + _DIGITS)]
    product, carry = [], bits.like(0)
    for n in reversed(range(_DIGITS)):
        digit = (((digits[n] << _DIGIT) | digits[n + 1]) >> (bits.like(_DIGIT) - shift)) & mask
        total = digit * (mantissa & mask) + carry
        product.append(total & mask)
        carry = (total >> _DIGIT) + digit * (mantissa >> _DIGIT)
    quarters = (product[-1] + 2 ** (_DIGIT - 3)) >> (_DIGIT - 2)
    product[-1] = product[-1] - (quarters << (_DIGIT - 2))
    turns = x.like(0)
    for n in range(1, _DIGITS, 2):
        pair = (product[-n] * 2**_DIGIT + product[-n - 1]).convert(DType.F64)
        turns = pair.fma(2.0 ** (-_DIGIT * (n + 1)), turns)
    return quarters, turns * math.tau


@functools.cache
def _inverse_turn() -> list[int]:
    """The digits of 2^-53 / 2π, by Machin's formula."""
    count = 64 + _DIGITS
    precision = count * _DIGIT

    def arctangent(inverse: int) -> int:
        terms = range(precision // 4)
        return sum(
            (-1) ** n * (2**precision // inverse ** (2 * n + 1) // (2 * n + 1)) for n in terms
        )

    turn = 32 * arctangent(5) - 8 * arctangent(239)
    inverse = (1 << 2 * precision - _MANTISSA_BITS - 1) // turn
    return [(inverse >> _DIGIT * n) % 2**_DIGIT for n in reversed(range(count))]


def _reduce_exponent(x: Term) -> tuple[Term, Term]:
    """For `exp(x) = 2^n * exp(r)`: `n`, and `exp(r) - 1`."""
    rounder = x.like(1.5 * 2**_MANTISSA_BITS)
    shifted = x.fma(1 / math.log(2), rounder)
    whole = shifted - rounder
    rest = whole.fma(-_LN2_LOW, whole.fma(-_LN2_HIGH, x))
    exponent = x.is_nan().select(0, shifted.bits() - rounder.bits())
    return exponent, (rest * rest).fma(rest.polynomial(_EXP), rest)


def _power_of_two(exponent: Term) -> Term:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).bitcast(DType.F64)
