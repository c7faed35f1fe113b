"""Loop IR values with Python's operators, so that formulas read as formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shapewright.compiler.loops.builder import Builder
from shapewright.compiler.loops.statements import Code, Value
from shapewright.ir.nodes import DType


@dataclass(frozen=True, slots=True)
class Term:
    builder: Builder
    value: Value

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def apply(self, code: Code, *operands: Term | float) -> Term:
        values = (each.value if isinstance(each, Term) else each for each in operands)
        return Term(self.builder, self.builder.apply(code, *values))

    def like(self, number: float) -> Term:
        return Term(self.builder, self.builder.const(number, self.dtype))

    def convert(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.convert(self.value, dtype))

    def bitcast(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.convert(self.value, dtype, Code.BITCAST))

    def bits(self) -> Term:
        return self.bitcast(DType.I64 if self.dtype is DType.F64 else DType.I32)

    def equals(self, other: Term | float) -> Term:
        return self.apply(Code.EQUAL, self, other)

    def is_nan(self) -> Term:
        return ~self.equals(self)

    def select(self, yes: Term | float, no: Term | float) -> Term:
        return self.apply(Code.SELECT, self, yes, no)

    def fma(self, factor: Term | float, addend: Term | float) -> Term:
        return self.apply(Code.FMA, self, factor, addend)

    def round(self) -> Term:
        return self.apply(Code.ROUND, self)

    def clamp(self, low: float, high: float) -> Term:
        """Keeps NaN."""
        raised = (self < low).select(low, self)
        return (raised > high).select(high, raised)

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """By Horner's rule, from the highest power down."""
        result = self.like(coefficients[0])
        for coefficient in coefficients[1:]:
            result = result.fma(self, coefficient)
        return result

    def __add__(self, other: Term | float) -> Term:
        return self.apply(Code.ADD, self, other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply(Code.SUB, self, other)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply(Code.MUL, self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply(Code.DIV, self, other)

    def __and__(self, other: Term | int) -> Term:
        return self.apply(Code.AND, self, other)

    def __or__(self, other: Term | int) -> Term:
        return self.apply(Code.OR, self, other)

    def __xor__(self, other: Term | int) -> Term:
        return self.apply(Code.XOR, self, other)

    def __lshift__(self, other: Term | int) -> Term:
        return self.apply(Code.SHL, self, other)

    def __rshift__(self, other: Term | int) -> Term:
        return self.apply(Code.SHR, self, other)

    def __lt__(self, other: Term | float) -> Term:
        return self.apply(Code.LESS, self, other)

    def __gt__(self, other: Term | float) -> Term:
        return self.apply(Code.LESS, other, self)

    def __invert__(self) -> Term:
        return self ^ 1

    def __abs__(self) -> Term:
        return (self.bits() & ((1 << 8 * self.dtype.itemsize - 1) - 1)).bitcast(self.dtype)
