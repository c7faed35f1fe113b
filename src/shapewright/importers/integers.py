"""Integer operations that the IR lacks. With `unsigned`, an i64 holds the bits of a uint64."""

from __future__ import annotations

from shapewright.ir.intervals import interval
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Operand, Tensor, full, maximum, where
from shapewright.ir.tensor.core import elementwise

TOP_BIT = -(2**63)


def _halved(x: Tensor) -> Tensor:
    """Half of a uint64, which is never negative as an i64."""
    return where(x < 0, x // 2 ^ TOP_BIT, x // 2)


def divide(a: Tensor, b: Tensor, *, unsigned: bool = False) -> Tensor:
    """The quotient, rounded towards zero."""
    if unsigned:
        nearly = where(b < 0, 0, _halved(a) // b * 2)
        return where((a - nearly * b) ^ TOP_BIT < b ^ TOP_BIT, nearly, nearly + 1)
    if interval(a.node)[0] >= 0 and interval(b.node)[0] >= 0:
        return a // b
    return where(((a < 0) ^ (b < 0)) & (a % b).cast(DType.BOOL), a // b + 1, a // b)


def power(x: Tensor, exponent: Tensor) -> Tensor:
    """`x ** exponent`, wrapped around. A fraction is rounded towards zero."""
    least, most = interval(exponent.node)
    result, square = full(x.shape, 1, x.dtype), x
    for bit in range(max(most, 1).bit_length()):
        result = where(exponent // (1 << bit) % 2 > 0, result * square, result)
        square = square * square
    if least >= 0:
        return result
    return where((exponent < 0) & ((x < -1) | (x > 1) | ~x.cast(DType.BOOL)), 0, result)


def bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    """`a + b` is `(a ^ b) + 2 * (a & b)`. Without the last bits, that does not overflow."""
    return a // 2 + b // 2 - (a ^ b) // 2 + (a % 2) * (b % 2)


def shift_left(x: Operand, count: Tensor) -> Tensor:
    """`count` is less than the width."""
    return elementwise(Op.SHL, x, count)


def shift_right(x: Tensor, count: Tensor, *, unsigned: bool = False) -> Tensor:
    """`count` is less than the width. One place is shifted apart, so that the divisor fits."""
    half = _halved(x) if unsigned else x // 2
    return where(count > 0, half // shift_left(1, maximum(count - 1, 0)), x)


def unsigned_to_float(x: Tensor, dtype: DType) -> Tensor:
    """The half keeps the last bit, so that it rounds as the whole would."""
    half = _halved(x)
    return where(x < 0, (half + maximum(x % 2 - half % 2, 0)).cast(dtype) * 2, x.cast(dtype))


def float_to_unsigned(x: Tensor) -> Tensor:
    return where(x < 2.0**63, x.cast(DType.I64), (x - 2.0**63).cast(DType.I64) ^ TOP_BIT)
