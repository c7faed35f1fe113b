"""Splits conditions on one symbol by its residue, within which all their divisions are exact."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from shapewright.dims import Quotient, Remainder, Size, Symbol, ceil_div, substitute
from shapewright.solver.facts import Condition


def period_of(size: Size) -> int:
    """A step of any symbol that carries every division in `size` on by a whole number."""
    atoms = () if isinstance(size, int) else (atom for term in size.terms for atom in term)
    divisions = (atom for atom in atoms if isinstance(atom, Quotient | Remainder))
    return math.lcm(*(atom.divisor * period_of(atom.dividend) for atom in divisions))


def by_residue(
    conditions: Sequence[Condition], symbol: Symbol, first: int, last: int, period: int
) -> Iterator[tuple[list[Condition], Symbol, int]]:
    """The conditions where the symbol is `turn*period + residue`, with that turn and residue."""
    for residue in range(period):
        turn = Symbol("turn", ceil_div(first - residue, period), (last - residue) // period)
        if turn.low <= turn.high:
            values = {symbol: turn.expr * period + residue}
            yield [c._replace(size=substitute(c.size, values)) for c in conditions], turn, residue
