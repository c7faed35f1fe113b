"""Questions that the solver and the compiler ask about a size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import overload

from shapewright.dims.expressions import (
    MAX_SIZE,
    Atom,
    Expr,
    Quotient,
    Remainder,
    Size,
    Symbol,
    bounds,
    substitute,
    symbols_of,
)


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Size, divisor: int) -> Size: ...
def ceil_div(dividend: Size, divisor: int) -> Size:
    if isinstance(dividend, int):
        return -(-dividend // divisor)
    return (dividend + divisor - 1) // divisor


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def as_symbol(size: Size) -> Symbol | None:
    """The symbol, if `size` is nothing more than one."""
    found = symbols_of(size)
    return next((each for each in found if size == each.expr), None)


def coefficient(size: Size, symbol: Symbol) -> int | None:
    """How much `size` grows with each step of `symbol`, or None if that is not constant."""
    step = slope(size, symbol)
    return step if isinstance(step, int) else None


def slope(size: Size, symbol: Symbol) -> Size | None:
    """As `coefficient`, but the growth may depend on other symbols."""
    if isinstance(size, int) or symbol not in symbols_of(size):
        return 0
    total: Size = 0
    for monomial, factor in size.terms.items():
        for atom in monomial:
            if not isinstance(atom, Symbol) and symbol in symbols_of(atom[0]):
                return None
        if symbol in monomial:
            others = tuple(atom for atom in monomial if atom != symbol)
            if len(monomial) - len(others) > 1:
                return None
            total += Expr({others: factor}, 0) if others else factor
    return total


def congruence(size: Size) -> tuple[int, int]:
    """`(modulus, residue)` that every value of `size` has. A constant has modulus 0."""
    if isinstance(size, int):
        return 0, size
    modulus = math.gcd(*size.terms.values())
    return modulus, size.constant % modulus


def evaluate(size: Size, values: Mapping[str, Size]) -> Size:
    """Replace the symbols that `values` names."""
    return substitute(size, {s: values[s.name] for s in symbols_of(size) if s.name in values})


def value_of(size: Size, value: Callable[[Symbol], int]) -> int:
    """The number that `size` is, given that of each symbol."""
    if isinstance(size, int):
        return size
    total = size.constant
    for monomial, factor in size.terms.items():
        for atom in monomial:
            factor *= _atom_value(atom, value)
        total += factor
    return total


def typical(size: Size) -> int:
    """What `size` is at the sizes that code is tuned for, with each counter at its last value."""
    return value_of(size, lambda each: each.high if each.typical is None else each.typical)


def counter(name: str, last: Size, first: int = 0) -> Symbol:
    """A symbol for each of `first..last`. If `last` is symbolic there may be no such value."""
    if isinstance(last, int):
        return Symbol(name, first, last, last)
    return Symbol(name, first, min(bounds(last)[1], MAX_SIZE), last, typical(last))


def _atom_value(atom: Atom, value: Callable[[Symbol], int]) -> int:
    if isinstance(atom, Symbol):
        return value(atom)
    inner = value_of(atom[0], value)
    if isinstance(atom, Quotient):
        return inner // atom.divisor
    if isinstance(atom, Remainder):
        return inner % atom.divisor
    return min(max(inner, atom.low), atom.high)
