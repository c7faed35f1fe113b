"""Tightens the ranges of symbols so that conditions on them can hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from shapewright.dims import Atom, Expr, Quotient, Remainder, Size, Symbol, ceil_div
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
    least, most = size.constant + sum(lows), size.constant + sum(highs)
    if factored := _factored(size):
        atom, slope, rest = factored
        low, high = _times(_atom_range(atom, ranges), range_of(slope, ranges))
        first, last = range_of(rest, ranges)
        return max(least, low + first), min(most, high + last)
    return least, most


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
    if (factored := _factored(size)) and not _narrow_factors(*factored, low, high, ranges):
        return False
    terms = [(term, _product(*term, ranges)) for term in size.terms.items()]
    least, most = (size.constant + sum(ends[k] for _, ends in terms) for k in (0, 1))
    for (monomial, factor), (term_low, term_high) in terms:
        # Whatever the other terms cannot supply, this one must.
        first, last = low - (most - term_high), high - (least - term_low)
        for position, atom in enumerate(monomial):
            others = _product(monomial[:position] + monomial[position + 1 :], factor, ranges)
            quotient = _divided((first, last), others)
            if quotient and not _narrow_atom(atom, *quotient, ranges):
                return False
    return True


@lru_cache(maxsize=1024)
def _factored(size: Expr) -> tuple[Atom, Size, Size] | None:
    """`(atom, slope, rest)` with `size == atom*slope + rest`, if an atom is in several terms.

    Term by term, `n*s - s` could be anything. As `s*(n - 1)` it is plainly not negative.
    """
    if all(len(monomial) == 1 for monomial in size.terms):
        return None
    counts = Counter(atom for monomial in size.terms for atom in dict.fromkeys(monomial))
    ((atom, count),) = counts.most_common(1)
    if count < 2:
        return None
    slope: Size = 0
    for monomial, factor in size.terms.items():
        if atom in monomial:
            position = monomial.index(atom)
            others = monomial[:position] + monomial[position + 1 :]
            slope += Expr({others: factor}, 0) if others else factor
    rest = {monomial: factor for monomial, factor in size.terms.items() if atom not in monomial}
    return atom, slope, Expr(rest, size.constant) if rest else size.constant


def _narrow_factors(
    atom: Atom, slope: Size, rest: Size, low: int, high: int, ranges: Ranges
) -> bool:
    first, last = range_of(rest, ranges)
    product = low - last, high - first
    quotient = _divided(product, range_of(slope, ranges))
    if quotient and not _narrow_atom(atom, *quotient, ranges):
        return False
    quotient = _divided(product, _atom_range(atom, ranges))
    if quotient and not _narrow(slope, *quotient, ranges):
        return False
    least, most = _times(_atom_range(atom, ranges), range_of(slope, ranges))
    return _narrow(rest, low - most, high - least, ranges)


def _divided(product: Range, factor: Range) -> Range | None:
    """The range of the other factor of a product, if anything follows."""
    (first, last), (a, b) = product, factor
    if not first <= 0 <= last:  # Then neither factor is zero.
        a, b = a or 1, b or -1
        if a > b:
            return 1, 0
    if a <= 0 <= b:
        return None
    start, stop = (first, last) if a > 0 else (last, first)
    return min(ceil_div(start, a), ceil_div(start, b)), max(stop // a, stop // b)


def _times(left: Range, right: Range) -> Range:
    corners = (left[0] * right[0], left[0] * right[1], left[1] * right[0], left[1] * right[1])
    return min(corners), max(corners)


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
    product = factor, factor
    for atom in atoms:
        product = _times(product, _atom_range(atom, ranges))
    return product


def _atom_range(atom: Atom, ranges: Ranges) -> Range:
    if isinstance(atom, Symbol):
        return ranges.get(atom) or (atom.low, atom.high)
    low, high = range_of(atom[0], ranges)
    if isinstance(atom, Quotient):
        return low // atom.divisor, high // atom.divisor
    if isinstance(atom, Remainder):
        one_period = low // atom.divisor == high // atom.divisor
        return (low % atom.divisor, high % atom.divisor) if one_period else (0, atom.divisor - 1)
    return min(max(low, atom.low), atom.high), min(max(high, atom.low), atom.high)
