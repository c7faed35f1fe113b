"""Conditions on sizes that each call must meet, and the error for one that does not."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shapewright.diagnostics import Note, ShapewrightError, Span, listed
from shapewright.dims import Size, evaluate, symbols_of

if TYPE_CHECKING:
    from shapewright.solver import Condition


class Guard(NamedTuple):
    """`low <= size <= high`, where either end may be infinite. `Guard(H % 4)` is `H % 4 == 0`."""

    size: Size
    low: float = 0
    high: float = 0
    needed_by: str | None = None
    span: Span | None = None

    @staticmethod
    def parse(text: str, needed_by: str | None = None) -> Guard:
        """Read what `str` gives."""
        from shapewright.solver import parse_condition

        size, low, high, _ = parse_condition(text)
        return Guard(size, low, high, needed_by)

    def __str__(self) -> str:
        from shapewright.solver import describe

        return describe(self.condition)

    @property
    def condition(self) -> Condition:
        from shapewright.solver import Condition

        return Condition(self.size, self.low, self.high)

    def comparisons(self) -> Iterator[Guard]:
        """The same, as comparisons of a size with 0."""
        size, low, high = self[:3]
        if low == high:
            yield self._replace(size=size - int(low), low=0, high=0)
            return
        if math.isfinite(low):
            yield self._replace(size=size - int(low), low=0, high=math.inf)
        if math.isfinite(high):
            yield self._replace(size=size - int(high), low=-math.inf, high=0)


def require(guards: Sequence[Guard], values: Mapping[str, int], code: str) -> None:
    """Refuse values that decide a guard and do not meet it."""
    sizes = ((each, evaluate(each.size, values)) for each in guards)
    if broken := [g for g, size in sizes if isinstance(size, int) and not g.low <= size <= g.high]:
        raise refusal(guards, broken, values, code)


def refusal(
    guards: Sequence[Guard], broken: Sequence[Guard], values: Mapping[str, int], code: str
) -> ShapewrightError:
    """Says what is broken, what needs it, and the nearest sizes that meet all of `guards`."""
    from shapewright.solver import Requirements

    requirements = Requirements(conditions=[each.condition for each in guards])
    symbols = (symbol for each in broken for symbol in sorted(symbols_of(each.size)))
    names = list(dict.fromkeys(symbol.name for symbol in symbols if symbol.name in values))
    options = {name: requirements.nearest(name, values) for name in names}
    nearest = [f"{name} = {listed(found, 'or')}" for name, found in options.items() if found]
    return ShapewrightError(
        code,
        f"the network needs {listed(broken)}, "
        f"but {listed(f'{name} is {values[name]}' for name in names)}",
        notes=[Note(f"{g.needed_by} needs {g}", g.span) for g in broken if g.needed_by],
        fix=f"the nearest sizes that work are {'; '.join(nearest)}" if nearest else None,
    )
