"""Conversions, defined for every value."""

from __future__ import annotations

from shapewright.compiler.arithmetic.terms import Term
from shapewright.compiler.loops.statements import Code
from shapewright.ir.nodes import DType

_QUIET_NAN = {DType.F32: 0x7FC00000, DType.F64: 0x7FF8000000000000}


def cast(x: Term, dtype: DType) -> Term:
    if x.dtype is dtype:
        return x
    if DType.BF16 in (x.dtype, dtype):
        return _to_bfloat16(x) if dtype is DType.BF16 else _from_bfloat16(x)
    if DType.F16 in (x.dtype, dtype):
        return _to_float16(x) if dtype is DType.F16 else _from_float16(x)
    if dtype is DType.BOOL:
        return ~x.equals(0)
    if x.dtype.is_float and not dtype.is_float:
        limit = 1 << (8 * dtype.itemsize - 1)
        fits = abs(x) < limit
        whole = fits.select(x, 0).convert(dtype)
        return (fits | x.is_nan()).select(whole, (x < 0).select(whole.like(-limit), limit - 1))
    return x.convert(dtype)


def bitcast(x: Term, dtype: DType) -> Term:
    if x.dtype.is_float:
        x = x.is_nan().select(_QUIET_NAN[x.dtype], x.bits())
    return x.bitcast(dtype)


def _to_bfloat16(x: Term) -> Term:
    bits = x.bits()
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return x.is_nan().select(_QUIET_NAN[DType.F32] >> 16, rounded).convert(DType.BF16)


def _from_bfloat16(x: Term) -> Term:
    return (x.convert(DType.I32) << 16).bitcast(DType.F32)


def _to_float16(x: Term) -> Term:
    size = abs(x)
    bits = size.bits()
    normal = (bits - ((127 - 15) << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # One unit in the last place of 0.5 is the spacing of subnormals, so the addition rounds to it.
    subnormal = (size + 0.5).bits() - x.like(0.5).bits()
    finite = (size < 2**-14).select(subnormal, normal)
    magnitude = (size < 2**16).select(finite, x.is_nan().select(0x7E00, bits.like(0x7C00)))
    return (magnitude | ((x.bits() >> 16) & 0x8000)).convert(DType.F16)


def _from_float16(x: Term) -> Term:
    bits = x.convert(DType.I32)
    magnitude = (bits & 0x7FFF) << 13
    normal = magnitude + ((127 - 15) << 23)
    # Scaling by a power of two would do for both, but is slow on a subnormal float32.
    subnormal = ((normal + (1 << 23)).bitcast(DType.F32) - 2**-14).bits()
    finite = (magnitude < 1 << 23).select(subnormal, normal)
    widened = (magnitude < 0x7C00 << 13).select(finite, magnitude | 0x7F800000)
    return x.apply(Code.WIDEN, x, (widened | ((bits & 0x8000) << 16)).bitcast(DType.F32))
