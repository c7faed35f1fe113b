"""Algebra on equations of the form `size == 0`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

from shapewright.dims import Expr, Quotient, Size, Symbol, bounds, divide_exactly, symbols_of
from shapewright.solver.facts import Condition

# Elimination takes cubic time. Substitution has dealt with all but the rare coupled equations.
MAX_EQUATIONS = 32
MAX_COUPLED = 16


def linear_parts(size: Expr, symbol: Symbol) -> tuple[Size, Size] | None:
    """`(slope, rest)` with `size == slope * symbol + rest`, if neither mentions the symbol."""
    slope: Size = 0
    rest = {}
    for monomial, factor in size.terms.items():
        others = tuple(atom for atom in monomial if atom != symbol)
        nested = (symbols_of(atom[0]) for atom in others if not isinstance(atom, Symbol))
        if len(others) < len(monomial) - 1 or any(symbol in symbols for symbols in nested):
            return None
        if len(others) == len(monomial):
            rest[monomial] = factor
        else:
            slope += Expr({others: factor}, 0) if others else factor
    return slope, Expr(rest, size.constant) if rest else size.constant


def isolate(size: Expr, symbol: Symbol) -> tuple[Size, Size] | None:
    """`(value, remainder)`: the equation says that the symbol is `value` and `remainder` is 0."""
    parts = linear_parts(size, symbol)
    if parts is None:
        return None
    slope, rest = parts
    if isinstance(slope, Expr):
        # 4*T*n == 6*T is 4*n == 6, provided that T is never zero.
        least, most = bounds(slope)
        content = math.gcd(slope.constant, *slope.terms.values())
        cancelled = divide_exactly(rest, slope // content)
        if cancelled is None or least <= 0 <= most:
            return None
        slope, rest = content, cancelled
    slope, rest = (slope, -rest) if slope > 0 else (-slope, rest)
    return (rest, 0) if slope == 1 else (rest // slope, rest % slope)


def reduce_equation(size: Expr) -> Expr | None:
    """The equation with coprime coefficients, or None if it has no solution in integers."""
    divisor = math.gcd(*size.terms.values())
    if size.constant % divisor:
        return None
    if divisor == 1:
        return size
    return Expr({m: c // divisor for m, c in size.terms.items()}, size.constant // divisor)


def implied(conditions: Sequence[Condition]) -> list[Condition]:
    """Sums of two conditions in which terms cancel: one round of Fourier-Motzkin elimination.

    Ranges alone cannot tell that `n - m >= 8` and `m - n >= -7` contradict each other.
    """
    coupled = [each for each in conditions if len(symbols_of(each.size)) > 1][:MAX_COUPLED]
    sides = [each.size - int(each.low) for each in coupled if math.isfinite(each.low)]
    sides += [int(each.high) - each.size for each in coupled if math.isfinite(each.high)]
    terms = (monomial for each in sides if isinstance(each, Expr) for monomial in each.terms)
    for atom, *others in dict.fromkeys(terms):
        if isinstance(atom, Quotient) and not others:
            remainder = atom.dividend - Expr({(atom,): atom.divisor}, 0)
            sides += [remainder, atom.divisor - 1 - remainder]
    sums: dict[Size, None] = {}
    for left, right in combinations([side for side in sides if isinstance(side, Expr)], 2):
        for monomial, a in left.terms.items():
            if a * (b := right.terms.get(monomial, 0)) < 0:
                total = left * abs(b) + right * abs(a)
                count = len(total.terms) if isinstance(total, Expr) else 0
                if count < max(len(left.terms), len(right.terms)) and bounds(total)[0] < 0:
                    sums[total] = None
    return [Condition.at_least(total, 0) for total in sums][:MAX_COUPLED]


def eliminate(equations: Sequence[Condition]) -> list[Condition]:
    """New equations with fewer terms, by Gaussian elimination without fractions."""
    rows = list(equations[:MAX_EQUATIONS])
    for index in range(len(rows)):
        pivot = rows[index]
        if isinstance(pivot.size, int):
            continue
        monomial, factor = next(iter(pivot.size.terms.items()))
        for other, row in enumerate(rows):
            if other != index and isinstance(row.size, Expr) and monomial in row.size.terms:
                size = row.size * factor - pivot.size * row.size.terms[monomial]
                if isinstance(size, Expr):
                    size = reduce_equation(size) or size
                claims = {id(claim): claim for claim in (*row.claims, *pivot.claims)}
                rows[other] = Condition(size, claims=tuple(claims.values()))
    return [row for row, old in zip(rows, equations, strict=False) if row is not old]
