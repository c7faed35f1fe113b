"""Bounds that hold for every value of the sizes, such as `i*W + j < H*W` if `i < H` and `j < W`.

Each step replaces one kind of atom by whichever of its ends makes the expression smaller, so that
terms cancel before any number is put in: counters first, then clamps, quotients and
remainders.
"""

from __future__ import annotations

import functools
import itertools
import math

from shapewright.dims.expressions import (
    MAX_SIZE,
    Atom,
    Clamp,
    Expr,
    Monomial,
    Quotient,
    Remainder,
    Size,
    Symbol,
    atom_bounds,
    clamp,
    symbols_of,
    termwise_bounds,
)
from shapewright.dims.queries import ceil_div, product

_MAX_SPLIT_CLAMPS = 4  # Each doubles the work.


def at_most(left: Size, right: Size) -> bool:
    """Whether `left <= right` can be proved."""
    gap = right - left
    return termwise_bounds(gap)[0] >= 0 or least(gap) >= 0


def ends(size: Size) -> tuple[Size, Size]:
    """A least and a greatest value over all counters, in terms of sizes alone."""
    return _lower_end(size), -_lower_end(-size)


def by_counters(size: Size) -> dict[Monomial, Size]:
    """Each product of atoms that hold counters, with its coefficient, which holds none."""
    if isinstance(size, int):
        return {(): size}
    groups: dict[Monomial, Size] = {(): size.constant}
    for monomial, factor in size.terms.items():
        moving = tuple(filter(_moves, monomial))
        fixed = tuple(atom for atom in monomial if atom not in moving)
        groups[moving] = groups.get(moving, 0) + _term(fixed, factor)
    return groups


def least(size: Size) -> int:
    """A number that `size` never falls below."""
    return size if isinstance(size, int) else _least(size - size.constant) + size.constant


@functools.lru_cache(maxsize=1 << 14)
def _least(size: Size) -> int:
    return _least_of_sizes(_lower_end(size))


@functools.lru_cache(maxsize=1 << 12)
def _moves(atom: Atom) -> bool:
    symbols = (atom,) if isinstance(atom, Symbol) else symbols_of(atom[0])
    return any(each.last is not None for each in symbols)


def _term(monomial: Monomial, factor: int = 1) -> Size:
    return Expr({monomial: factor}, 0) if monomial else factor


def _lower_end(size: Size) -> Size:
    groups = by_counters(size)
    total = groups.pop(())
    for atoms, coefficient in groups.items():
        rises = at_most(0, coefficient)
        is_monotonic = len(atoms) == 1 or all(atom_bounds(atom)[0] >= 0 for atom in atoms)
        if is_monotonic and (rises or at_most(coefficient, 0)):
            total += coefficient * product(_atom_end(atom, upper=not rises) for atom in atoms)
        else:
            total += termwise_bounds(coefficient * _term(atoms))[0]
    return total


def _atom_end(atom: Atom, upper: bool) -> Size:
    if isinstance(atom, Symbol):
        if not upper or atom.last is None:
            return atom_bounds(atom)[upper]
        # In a triangular nest, one counter's last value depends on another.
        is_nested = any(map(_moves, symbols_of(atom.last)))
        return -_lower_end(-atom.last) if is_nested else atom.last
    if not isinstance(atom, Quotient | Clamp):
        return atom_bounds(atom)[upper]
    inner = -_lower_end(-atom[0]) if upper else _lower_end(atom[0])
    return (
        inner // atom.divisor if isinstance(atom, Quotient) else clamp(inner, atom.low, atom.high)
    )


@functools.lru_cache(maxsize=1 << 14)
def _least_of_sizes(size: Size, splits: int = _MAX_SPLIT_CLAMPS) -> int:
    if isinstance(size, int):
        return size
    if (unit := math.gcd(*size.terms.values())) > 1:  # A whole multiple of it can be rounded up.
        scaled = Expr({monomial: factor // unit for monomial, factor in size.terms.items()}, 0)
        return unit * _least_of_sizes(scaled, splits) + size.constant
    best = _least_of_polynomial(size)
    atoms = sorted({atom for monomial in size.terms for atom in monomial}, key=str)
    for atom in atoms if splits else ():
        if isinstance(atom, Clamp) and (parts := _isolate(size, atom)):
            coefficient, rest = parts
            cases: list[Size]
            # It is at most `low` or its value, and at least `high` or its value.
            if at_most(coefficient, 0):
                cases = [atom.value, atom.low]
            elif atom.high < MAX_SIZE and at_most(0, coefficient):
                cases = [atom.value, atom.high]
            else:
                continue
            return max(
                best, min(_least_of_sizes(rest + coefficient * c, splits - 1) for c in cases)
            )
    # `W*a + b` is least where `W` is, if `a >= 0`: a smaller claim, in which rounding can help.
    nested = {s for atom in atoms if not isinstance(atom, Symbol) for s in symbols_of(atom[0])}
    for symbol in (each for each in atoms if isinstance(each, Symbol) and each not in nested):
        if nested and (parts := _isolate(size, symbol)) and at_most(0, parts[0]):
            return max(best, _least_of_sizes(parts[0] * symbol.low + parts[1], splits))
    quotients = [atom for atom in atoms if isinstance(atom, Quotient)]
    # So is a quotient whose symbol occurs nowhere else, and dropping its rounding would lose that.
    for atom in (each for each in quotients if _stands_alone(each, atoms)):
        if (parts := _isolate(size, atom)) and at_most(0, parts[0]):
            return max(best, _least_of_sizes(parts[0] * atom_bounds(atom)[0] + parts[1], splits))
    for atom in sorted(quotients, key=lambda quotient: (-_nesting(quotient), -quotient.divisor)):
        if parts := _isolate(size, atom):
            coefficient, rest = parts
            dividend, divisor = _as_quotient_of_another(atom, quotients)
            if at_most(0, coefficient):
                dividend -= divisor - 1
            elif not at_most(coefficient, 0):
                continue
            least = _least_of_sizes(rest * divisor + coefficient * dividend, splits)
            return max(best, ceil_div(least, divisor))
    for atom in atoms:
        if isinstance(atom, Remainder) and (parts := _isolate(size, atom)) and at_most(parts[0], 0):
            return max(best, _least_of_sizes(parts[1] + parts[0] * (atom.divisor - 1), splits))
    return best


def _stands_alone(atom: Quotient, atoms: list[Atom]) -> bool:
    own, others = symbols_of(atom.dividend), (_term((each,)) for each in atoms if each != atom)
    return len(atom.dividend.terms) == 1 and all(own.isdisjoint(symbols_of(x)) for x in others)


def _nesting(atom: Atom) -> int:
    if isinstance(atom, Symbol):
        return 0
    return 1 + max(_nesting(inner) for monomial in atom[0].terms for inner in monomial)


def _isolate(size: Expr, atom: Atom) -> tuple[Size, Size] | None:
    """`(a, b)` for which `size == a*atom + b`, unless the atom is squared."""
    coefficient: Size = 0
    for monomial, factor in size.terms.items():
        if monomial.count(atom) > 1:
            return None
        if atom in monomial:
            coefficient += _term(tuple(each for each in monomial if each != atom), factor)
    # Not by subtraction: the coefficient may have simplified, and then its terms would not cancel.
    rest = {monomial: factor for monomial, factor in size.terms.items() if atom not in monomial}
    return coefficient, Expr(rest, size.constant) if rest else size.constant


def _as_quotient_of_another(atom: Quotient, others: list[Quotient]) -> tuple[Size, int]:
    """`H // 4` is `(H // 2) // 2`, which says more about `H // 2` than `H` does."""
    for other in sorted(others, key=lambda quotient: -quotient.divisor):
        gap, nested = atom.dividend - other.dividend, other.divisor < atom.divisor
        if nested and isinstance(gap, int) and not (gap % other.divisor or atom.divisor % other[1]):
            return _term((other,)) + gap // other.divisor, atom.divisor // other.divisor
    return atom.dividend, atom.divisor


def _least_of_polynomial(size: Expr) -> int:
    """Measure each atom from its own least value, so that `B*T - T` has no negative term."""
    shifted: dict[Monomial, int] = {(): size.constant}
    for monomial, factor in size.terms.items():
        for kept in itertools.product((False, True), repeat=len(monomial)):
            lows = (atom_bounds(a)[0] for a, keep in zip(monomial, kept, strict=True) if not keep)
            rest = tuple(itertools.compress(monomial, kept))
            shifted[rest] = shifted.get(rest, 0) + factor * math.prod(lows)
    total = shifted.pop(())
    for monomial, factor in shifted.items():
        if factor < 0:
            total += factor * math.prod(high - low for low, high in map(atom_bounds, monomial))
    return total
