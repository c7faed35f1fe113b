"""The least and greatest value of an integer formula, and whether a float may be NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Choice,
    Constant,
    Element,
    Formula,
    Lookup,
    Total,
)
from shapewright.compiler.kernels.kernel import Kernel
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import Op


class Range(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of(values: Iterable[int]) -> Range:
        found = list(values)
        return Range(min(found), max(found))

    def holds(self, other: Range) -> bool:
        return self.low <= other.low and other.high <= self.high


def range_of(kernel: Kernel, known: Mapping[Buffer, Range]) -> Range:
    """Of what a kernel stores, given the ranges of some buffers that it reads."""

    @functools.cache
    def checked(formula: Formula) -> Range:
        whole, found = Range(*WHOLE_RANGE[formula.dtype]), unwrapped(formula)
        return found if found and whole.holds(found) else whole

    def unwrapped(formula: Formula) -> Range | None:
        match formula:
            case Constant(value):
                return Range(int(value), int(value))
            case Element(buffer):
                return known.get(buffer)
            case Lookup(body=source) | Apply(Op.CAST, (source,)) if not source.dtype.is_float:
                return checked(source)
            case Choice(below=first, above=second) | Apply(Op.WHERE, (_, first, second)):
                return Range.of((*checked(first), *checked(second)))
            case Apply(Op.MAX, (first, second)):
                return Range(*map(max, checked(first), checked(second)))
            case Apply(Op.ADD, (first, second)):
                return Range.of(a + b for a in checked(first) for b in checked(second))
            case Apply(Op.MUL, (first, second)):
                return Range.of(a * b for a in checked(first) for b in checked(second))
            case Apply(Op.DIV, (source, Constant(divisor))) if divisor > 0:
                return Range.of(end // int(divisor) for end in checked(source))
            case Apply(Op.MOD, (_, Constant(divisor))) if divisor > 0:
                return Range(0, int(divisor) - 1)
            case Total() if kernel.reduction and kernel.reduction.op is Op.MAX:
                return checked(kernel.reduction.term)
        return None

    return checked(kernel.value)


def is_never_nan(formula: Formula) -> bool:
    """As a clamped value is, whose bits then need no canonical form."""
    match formula:
        case Constant(value):
            return not math.isnan(value)
        case Apply(Op.CAST, (source,)):
            return not source.dtype.is_float
        case Apply(Op.ADD, (source, Constant(value))):
            return math.isfinite(value) and is_never_nan(source)
        case Apply(Op.WHERE, (Apply(Op.CMPLT, compared), chosen, otherwise)):
            return chosen in compared and is_never_nan(otherwise)  # NaN is neither less nor more.
    return False
