"""Questions that the solver and the compiler ask about a size."""

from __future__ import annotations

import math
from collections.abc import Mapping

from shapewright.dims.expressions import Expr, Size, Symbol, substitute, symbols_of


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def as_symbol(size: Size) -> Symbol | None:
    """The symbol, if `size` is nothing more than one."""
    found = symbols_of(size)
    return next((each for each in found if size == each.expr), None)


def coefficient(size: Size, symbol: Symbol) -> int | None:
    """How much `size` grows with each step of `symbol`, or None if that is not constant."""
    if isinstance(size, int) or symbol not in symbols_of(size):
        return 0
    for monomial in size.terms:
        if monomial != (symbol,) and symbol in symbols_of(Expr({monomial: 1}, 0)):
            return None
    return size.terms[symbol,]


def congruence(size: Size) -> tuple[int, int]:
    """`(modulus, residue)` that every value of `size` has. A constant has modulus 0."""
    if isinstance(size, int):
        return 0, size
    modulus = math.gcd(*size.terms.values())
    return modulus, size.constant % modulus


def evaluate(size: Size, values: Mapping[str, Size]) -> Size:
    """Replace the symbols that `values` names."""
    return substitute(size, {s: values[s.name] for s in symbols_of(size) if s.name in values})
