"""Functions of f32 or f64 that the IR lacks, good to a few ulp for every argument."""

from __future__ import annotations

import math
from collections.abc import Sequence

from shapewright.ir import build
from shapewright.ir.composites.arithmetic import equal, floor
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, full, maximum, where

_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023
_HUGE = 2.0**28  # From here on, 1 vanishes beside the square.
# The first part has few enough bits for its product with any exponent to be exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """Every NaN gives the bits of the same one."""
    return Tensor(build.bitcast(x.node, dtype))


def bits(x: Tensor) -> Tensor:
    return bitcast(x, DType.I64 if x.dtype is DType.F64 else DType.I32)


def is_nan(x: Tensor) -> Tensor:
    return ~((x < math.inf) | (x > -math.inf))


def is_finite(x: Tensor) -> Tensor:
    return (x < math.inf) & (x > -math.inf)


def with_sign_of(x: Tensor, magnitude: Tensor) -> Tensor:
    return where(bits(x) < 0, -magnitude, magnitude)


def magnitude(x: Tensor) -> Tensor:
    """`|x|`. The IR's own has a gradient to think of."""
    return where(x < 0, -x, x + 0)


def binade(x: Tensor) -> Tensor:
    """The greatest power of two that is not above a normal, positive f64."""
    return bitcast(bits(x) // 2**_FRACTION_BITS * 2**_FRACTION_BITS, DType.F64)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant comes first."""
    result = full(x.shape, coefficients[-1], x.dtype)
    for each in reversed(coefficients[:-1]):
        result = result * x + each
    return result


def tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


def atan(x: Tensor) -> Tensor:
    size = magnitude(x)
    is_far, is_near = size > math.tan(3 * math.pi / 8), size < math.tan(math.pi / 8)
    rest = where(is_near, size, where(is_far, -1, size - 1) / where(is_far, size, size + 1))
    terms = range(21 if x.dtype is DType.F64 else 9)
    angle = rest * _polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in terms])
    turned = where(is_far, angle + math.pi / 2, angle + math.pi / 4)
    return with_sign_of(x, where(is_near, angle, turned))


def asin(x: Tensor) -> Tensor:
    return atan(x / ((1 - x) * (1 + x)).sqrt())


def acos(x: Tensor) -> Tensor:
    return atan(((1 - x) / (1 + x)).sqrt()) * 2


def _half_exp(x: Tensor) -> Tensor:
    """It is finite a little further than `exp(x)`."""
    root = (x * 0.5).exp()
    return root * 0.5 * root


def sinh(x: Tensor) -> Tensor:
    size = magnitude(x)
    grown = size.expm1()
    return with_sign_of(x, where(size < 40, (grown + grown / (grown + 1)) * 0.5, _half_exp(size)))


def cosh(x: Tensor) -> Tensor:
    half = _half_exp(magnitude(x))
    return half + 0.25 / half


def asinh(x: Tensor) -> Tensor:
    size = magnitude(x)
    excess = size + size * size / ((size * size + 1).sqrt() + 1)
    return with_sign_of(x, where(size < _HUGE, excess.log1p(), size.log() + math.log(2)))


def acosh(x: Tensor) -> Tensor:
    excess = x - 1 + (x - 1).sqrt() * (x + 1).sqrt()
    return where(x < _HUGE, excess.log1p(), x.log() + math.log(2))


def atanh(x: Tensor) -> Tensor:
    size = magnitude(x)
    return with_sign_of(x, (size * 2 / (1 - size)).log1p() * 0.5)


def power(x: Tensor, exponent: Tensor) -> Tensor:
    """C's `pow`. The exponent may be of the other dtype."""
    base, y = x.cast(DType.F64), exponent.cast(DType.F64)
    size = magnitude(base)
    logarithm = size.log() * y
    result = logarithm.exp()
    if x.dtype is DType.F64:
        result = where(magnitude(logarithm) < 800, _precise_power(size, y), result)
    result = where(equal(size, full((), 1, DType.F64)) & ~is_nan(y), 1, result)
    is_whole = ~(floor(y) < y)
    result = where(is_whole & (floor(y * 0.5) < y * 0.5), with_sign_of(base, result), result)
    result = where((base < 0) & (base > -math.inf) & ~is_whole, math.nan, result)
    return where(y.cast(DType.BOOL) & (base - 1).cast(DType.BOOL), result, 1).cast(x.dtype)


def _leading(x: Tensor) -> Tensor:
    """The first 26 bits of an f64. The product of two such is exact."""
    return bitcast(bits(x) // 2**27 * 2**27, DType.F64)


def _precise_power(x: Tensor, y: Tensor) -> Tensor:
    """`exp` magnifies its argument's rounding up to 700 times, so that is held in two parts."""
    is_tiny = x < 2.0**-1000
    pattern = bits(where(is_tiny, x * 2.0**100, x))
    exponent = (pattern - bits(full((), math.sqrt(0.5), DType.F64))) // 2**_FRACTION_BITS
    excess = bitcast(pattern - exponent * 2**_FRACTION_BITS, DType.F64) - 1
    twos = where(is_tiny, exponent - 100, exponent).cast(DType.F64)
    # ln(1 + e) = 2 atanh(s), for s = e / (e + 2).
    s = excess / (excess + 2)
    first, front = _leading(s), _leading(excess)
    second = (excess - first * 2 - first * front - first * (excess - front)) / (excess + 2)
    square = first * first
    tail = first * square * _polynomial(square, [2 / (2 * n + 3) for n in range(11)])
    high = _leading(twos * _LN2_HIGH + first * 2 + tail)
    small = second * 2 / (1 - first * s) + twos * _LN2_LOW
    low = twos * _LN2_HIGH - high + first * 2 + tail + small
    root = (_leading(y) * high * 0.5).exp()
    return root * ((y - _leading(y)) * high + y * low).exp() * root


def fmod(a: Tensor, b: Tensor) -> Tensor:
    """C's `fmod`, which is exact however great the quotient."""
    dividend, divisor = magnitude(a).cast(DType.F64), magnitude(b).cast(DType.F64)
    remainder = _remainder_of_f64 if a.dtype is DType.F64 else _remainder_of_f32
    rest = where(dividend < divisor, dividend, remainder(dividend, divisor)).cast(a.dtype)
    return where(is_finite(a) & (divisor > 0), with_sign_of(a, rest), math.nan)


def floored_remainder(a: Tensor, b: Tensor) -> Tensor:
    """Python's `%`, which has the sign of `b`."""
    rest = fmod(a, b)
    floored = where((rest < 0) ^ (b < 0), rest + b, rest)
    return where(rest.cast(DType.BOOL), floored, with_sign_of(b, rest * rest))


def _remainder_of_f32(rest: Tensor, divisor: Tensor) -> Tensor:
    """Long division, with digits whose products with an f32 are exact in f64."""
    for place in range(260, -1, -26):
        step = divisor * 2.0**place
        rest = rest - (rest / step).cast(DType.I32).cast(DType.F64) * step
    return rest


def _remainder_of_f64(dividend: Tensor, divisor: Tensor) -> Tensor:
    """The mantissas are integers, and the exponents' difference is a modular power of two."""

    def split(x: Tensor) -> tuple[Tensor, Tensor]:
        exponent = maximum(bits(x) // 2**_FRACTION_BITS, 1)
        return bits(x) - (exponent - 1) * 2**_FRACTION_BITS, exponent

    def times(a: Tensor, b: Tensor) -> Tensor:
        """The quotient is nearly right, so the difference is small though both products wrap."""
        quotient = a.cast(DType.F64) * b.cast(DType.F64) / modulus.cast(DType.F64)
        return (a * b - quotient.cast(DType.I64) * modulus) % modulus

    (mantissa, above), (modulus, below) = split(dividend), split(divisor)
    scale = full(modulus.shape, 1, DType.I64)
    for bit in reversed(range(_EXPONENT_BIAS.bit_length() + 1)):
        scale = times(scale, scale * ((above - below) // (1 << bit) % 2 + 1))
    rest = times(mantissa % modulus, scale).cast(DType.F64) * 2.0**-_FRACTION_BITS
    return rest * bitcast(below * 2**_FRACTION_BITS, DType.F64)
