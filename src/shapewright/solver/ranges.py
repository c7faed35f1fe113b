"""Tightens the ranges of symbols so that conditions on them can hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from shapewright.dims import Atom, Quotient, Remainder, Size, Symbol, bounds, ceil_div
from shapewright.solver.facts import Condition

Range: TypeAlias = tuple[int, int]
Ranges: TypeAlias = dict[Symbol, Range]

# Two conditions can shave one value off each other's ranges for ever.
MAX_ROUNDS = 16


def range_of(size: Size, ranges: Ranges) -> Range:
    """A range that holds every value of `size`. A symbol not in `ranges` has its own."""
    if isinstance(size, int):
        return size, size
    terms = [_product(monomial, factor, ranges) for monomial, factor in size.terms.items()]
    lows, highs = zip(*terms, strict=True)
    return size.constant + sum(lows), size.constant + sum(highs)


def holds_throughout(condition: Condition, ranges: Ranges) -> bool:
    low, high = range_of(condition.size, ranges)
    return condition.low <= low and high <= condition.high


def tighten(conditions: Sequence[Condition], ranges: Ranges) -> Ranges | None:
    """Ranges without values that break a condition, or None if some condition cannot hold."""
    ranges = dict(ranges)
    for _ in range(MAX_ROUNDS):
        before = dict(ranges)
        if not all(_narrow(each.size, each.low, each.high, ranges) for each in conditions):
            return None
        if ranges == before:
            break
    return ranges


def _narrow(size: Size, at_least: float, at_most: float, ranges: Ranges) -> bool:
    least, most = range_of(size, ranges)
    low, high = int(max(least, at_least)), int(min(most, at_most))
    if low > high:
        return False
    if isinstance(size, int) or (low, high) == (least, most):
        return True
    terms = [(term, _product(*term, ranges)) for term in size.terms.items()]
    for (monomial, factor), (term_low, term_high) in terms:
        # Whatever the other terms cannot supply, this one must.
        first, last = low - (most - term_high), high - (least - term_low)
        for position, atom in enumerate(monomial):
            a, b = _product(monomial[:position] + monomial[position + 1 :], factor, ranges)
            if a <= 0 <= b:
                continue
            start, stop = (first, last) if a > 0 else (last, first)
            lower = min(ceil_div(start, a), ceil_div(start, b))
            if not _narrow_atom(atom, lower, max(stop // a, stop // b), ranges):
                return False
    return True


def _narrow_atom(atom: Atom, low: int, high: int, ranges: Ranges) -> bool:
    least, most = _atom_range(atom, ranges)
    low, high = max(low, least), min(high, most)
    if low > high:
        return False
    if isinstance(atom, Symbol):
        ranges[atom] = low, high
    elif isinstance(atom, Quotient):
        return _narrow(atom.dividend, low * atom.divisor, (high + 1) * atom.divisor - 1, ranges)
    elif isinstance(atom, Remainder):
        first, last = range_of(atom.dividend, ranges)
        if not low <= first % atom.divisor <= high:
            first += (low - first) % atom.divisor
        if not low <= last % atom.divisor <= high:
            last -= (last - high) % atom.divisor
        return _narrow(atom.dividend, first, last, ranges)
    return True


def _product(atoms: Sequence[Atom], factor: int, ranges: Ranges) -> Range:
    least = most = factor
    for atom in atoms:
        a, b = _atom_range(atom, ranges)
        corners = (least * a, least * b, most * a, most * b)
        least, most = min(corners), max(corners)
    return least, most


def _atom_range(atom: Atom, ranges: Ranges) -> Range:
    if isinstance(atom, Symbol):
        return ranges.get(atom) or bounds(atom.expr)
    low, high = range_of(atom[0], ranges)
    if isinstance(atom, Quotient):
        return low // atom.divisor, high // atom.divisor
    if isinstance(atom, Remainder):
        one_period = low // atom.divisor == high // atom.divisor
        return (low % atom.divisor, high % atom.divisor) if one_period else (0, atom.divisor - 1)
    return min(max(low, atom.low), atom.high), min(max(high, atom.low), atom.high)
