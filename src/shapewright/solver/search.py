"""Lists the solutions of a few conditions by splitting ranges, small values first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from shapewright.dims import Symbol, symbols_of
from shapewright.solver.equations import implied
from shapewright.solver.facts import Condition
from shapewright.solver.periods import by_residue, period_of
from shapewright.solver.ranges import Range, Ranges, holds_throughout, tighten

# Counted in conditions examined, so that a search gives up within about a second.
MAX_WORK = 2_000
MAX_PERIOD = 256


class Solutions(NamedTuple):
    """Some solutions. If `complete`, there are no others."""

    found: list[dict[Symbol, int]]
    complete: bool


def search(conditions: Sequence[Condition], count: int, ranges: Ranges | None = None) -> Solutions:
    """Up to `count` assignments to the symbols of `conditions` and of `ranges`."""
    symbols = sorted({symbol for each in conditions for symbol in symbols_of(each.size)})
    start = {symbol: (symbol.low, symbol.high) for symbol in symbols} | (ranges or {})
    if not all(_some_residue_fits(conditions, symbol, start[symbol]) for symbol in symbols):
        return Solutions([], complete=True)
    found: list[dict[Symbol, int]] = []
    boxes: list[tuple[int, int, Ranges, Sequence[Condition]]] = []
    order = itertools.count(step=-1)

    def keep(box: Ranges, conditions: Sequence[Condition]) -> None:
        # The smallest values come first, or an endless range could keep the others waiting.
        distance = max((max(low, -high, 0) for low, high in box.values()), default=0)
        heappush(boxes, (distance.bit_length(), next(order), box, conditions))

    keep(start, [*conditions, *implied(conditions)])
    work = -len(conditions)
    while boxes and len(found) < count and work < MAX_WORK:
        _, _, wide, remaining = heappop(boxes)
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
                for part in rest if len(found) + 1 < count else ():
                    keep(box | {symbol: part}, ())
                box[symbol] = point
            found.append({symbol: low for symbol, (low, _) in box.items()})
            continue
        involved = frozenset().union(*(symbols_of(each.size) for each in remaining))
        if candidates := [symbol for symbol in undecided if symbol in involved]:
            symbol = min(candidates, key=lambda symbol: box[symbol][1] - box[symbol][0])
            for half in reversed(_halves(box[symbol])):
                keep(box | {symbol: half}, remaining)
    return Solutions(found, complete=not boxes and len(found) < count)


def _some_residue_fits(conditions: Sequence[Condition], symbol: Symbol, whole: Range) -> bool:
    """Splitting a range would never show that a number cannot be both odd and even."""
    own = [each for each in conditions if symbols_of(each.size) == {symbol}]
    period = math.lcm(*(period_of(each.size) for each in own))
    if not 1 < period <= MAX_PERIOD:
        return True
    return any(
        tighten(part, {}) is not None for part, *_ in by_residue(own, symbol, *whole, period)
    )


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
