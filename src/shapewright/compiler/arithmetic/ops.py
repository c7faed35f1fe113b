"""Each elementwise op as machine operations that are defined for every operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapewright.compiler.arithmetic import doubles, functions
from shapewright.compiler.arithmetic.casts import bitcast, cast
from shapewright.compiler.arithmetic.terms import Term
from shapewright.compiler.loops.statements import Code
from shapewright.ir.nodes import DType, Op


def compute(op: Op, operands: Sequence[Term], dtype: DType, fast: bool) -> Term:
    first = operands[0]
    if op is Op.CAST:
        return cast(first, dtype)
    if op is Op.BITCAST:
        return bitcast(first, dtype)
    if first.dtype is DType.BOOL and op in _ON_BOOLS:
        return _ON_BOOLS[op](*operands)
    if op is Op.MAX and dtype.is_float:
        return _float_max(first, operands[1], exact=not fast)
    if op in _APPROXIMATED:
        in_f32, in_f64 = _APPROXIMATED[op]
        return in_f32(first) if dtype is DType.F32 else in_f64(first)
    return _ON_NUMBERS[op](*operands)


def _float_max(a: Term, b: Term, exact: bool) -> Term:
    larger = (a < b).select(b, a)
    if not exact:  # Any NaN will do, and one with all bits set costs least.
        return (larger.bits() | b.is_nan().select(larger.bits().like(-1), 0)).bitcast(a.dtype)
    larger = b.is_nan().select(b, larger)
    return a.equals(b).select((a.bits() & b.bits()).bitcast(a.dtype), larger)


def _floor_divide(a: Term, b: Term) -> tuple[Term, Term]:
    """Python's quotient and remainder. The machine would trap on a divisor of 0 or -1."""
    known = b.value.attribute if b.value.code is Code.CONST else (0,)
    if len(set(known)) == 1 and known[0] > 0 and known[0].bit_count() == 1:
        return a >> (known[0].bit_length() - 1), a & (known[0] - 1)
    by_zero, negates = b.equals(0), b.equals(-1)
    divisor = (by_zero | negates).select(1, b)
    quotient, rest = a / divisor, a.apply(Code.REM, a, divisor)
    rounded_up = ~rest.equals(0) & ((rest ^ divisor) < 0)
    quotient = negates.select(a * -1, rounded_up.select(quotient - 1, quotient))
    return by_zero.select(-1, quotient), by_zero.select(a, rounded_up.select(rest + divisor, rest))


_ON_BOOLS: dict[Op, Callable[..., Term]] = {
    Op.ADD: lambda a, b: a | b,
    Op.MAX: lambda a, b: a | b,
    Op.MUL: lambda a, b: a & b,
    Op.CMPLT: lambda a, b: ~a & b,
}
_ON_NUMBERS: dict[Op, Callable[..., Term]] = {
    Op.ADD: lambda a, b: a + b,
    Op.MUL: lambda a, b: a * b,
    Op.MAX: lambda a, b: (a < b).select(b, a),
    Op.CMPLT: lambda a, b: a < b,
    Op.XOR: lambda a, b: a ^ b,
    Op.SHL: lambda a, b: a << (b & (8 * a.dtype.itemsize - 1)),
    Op.DIV: lambda a, b: _floor_divide(a, b)[0],
    Op.MOD: lambda a, b: _floor_divide(a, b)[1],
    Op.RECIP: lambda a: a.like(1) / a,
    Op.DIVF: lambda a, b: a / b,
    Op.SQRTF: lambda a: a.apply(Code.SQRT, a),
    Op.WHERE: Term.select,
}
_APPROXIMATED: dict[Op, tuple[Callable[[Term], Term], ...]] = {
    Op.EXPF: (functions.exp, doubles.exp),
    Op.EXPM1F: (functions.expm1, doubles.expm1),
    Op.LOGF: (functions.log, doubles.log),
    Op.LOG1PF: (functions.log1p, doubles.log1p),
    Op.SINF: (functions.sin, doubles.sin),
    Op.COSF: (functions.cos, doubles.cos),
    Op.TANHF: (functions.tanh, doubles.tanh),
    Op.ERFF: (functions.erf, doubles.erf),
}
