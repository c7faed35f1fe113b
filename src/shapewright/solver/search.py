"""Lists the solutions of a few conditions by splitting ranges, small values first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from shapewright.dims import Symbol, symbols_of
from shapewright.solver.equations import implied
from shapewright.solver.facts import Condition
from shapewright.solver.ranges import Range, Ranges, holds_throughout, tighten

# Counted in conditions examined, so that a search gives up within about a second.
MAX_WORK = 4_000


class Solutions(NamedTuple):
    """Some solutions. If `complete`, there are no others."""

    found: list[dict[Symbol, int]]
    complete: bool


def search(conditions: Sequence[Condition], count: int, ranges: Ranges | None = None) -> Solutions:
    """Up to `count` assignments to the symbols of `conditions` and of `ranges`."""
    symbols = sorted({symbol for each in conditions for symbol in symbols_of(each.size)})
    start = {symbol: (symbol.low, symbol.high) for symbol in symbols} | (ranges or {})
    found: list[dict[Symbol, int]] = []
    stack = [(start, [*conditions, *implied(conditions)])]
    work = -len(conditions)
    while stack and len(found) < count and work < MAX_WORK:
        wide, remaining = stack.pop()
        work += len(remaining)
        box = tighten(remaining, wide)
        if box is None:
            continue
        remaining = [each for each in remaining if not holds_throughout(each, box)]
        undecided = [symbol for symbol, (low, high) in box.items() if low < high]
        if not remaining:
            # Every point of the box is a solution: take one, and keep the rest for later.
            for symbol in undecided:
                point, *rest = _peel(box[symbol])
                stack += [(box | {symbol: part}, []) for part in rest if len(found) + 1 < count]
                box[symbol] = point
            found.append({symbol: low for symbol, (low, _) in box.items()})
        elif undecided:
            involved = frozenset().union(*(symbols_of(each.size) for each in remaining))
            candidates = [symbol for symbol in undecided if symbol in involved]
            if candidates:
                symbol = min(candidates, key=lambda symbol: box[symbol][1] - box[symbol][0])
                stack += [(box | {symbol: half}, remaining) for half in _halves(box[symbol])[::-1]]
    return Solutions(found, complete=not stack and len(found) < count)


def _peel(whole: Range) -> list[Range]:
    """The value nearest to zero, then what lies on either side of it."""
    low, high = whole
    value = min(max(0, low), high)
    parts = [(value, value), (low, value - 1), (value + 1, high)]
    return [(first, last) for first, last in parts if first <= last]


def _halves(whole: Range) -> list[Range]:
    """Two parts, the one nearer to zero first. A long range is cut near that end."""
    low, high = whole
    if high <= 0:
        return [(-last, -first) for first, last in _halves((-high, -low))]
    if low < 0:
        return [(0, high), (low, -1)]
    middle = min((low + high) // 2, 2 * low + 8)
    return [(low, middle), (middle + 1, high)]
