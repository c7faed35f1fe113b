"""Decides questions about symbolic sizes, and keeps the guards under which the answers hold."""

from __future__ import annotations

import math

from shapewright import dims
from shapewright.dims import Expr, Size
from shapewright.module import Guard

EMPTY = dims.symbol("empty axis")
"""Stands for 0 in the shape of a tensor, since the IR has no empty ones."""

_BEYOND_ANY_ARRAY = 2**62  # Exporters write the largest int64 for "up to the end".


class Sizes:
    """The symbols of one trace. A question that has no proof is answered by their examples."""

    def __init__(self) -> None:
        self.examples: dict[str, int] = {}
        """Each symbol's value in the call that is being traced, in order of creation."""
        self.replaced: dict[str, Size] = {}
        """The symbols that guards have made equal to something in terms of earlier ones."""
        self.guards: list[Guard] = []
        self.asker: str | None = None
        """What new guards are needed by."""
        self._ranges: dict[Expr, tuple[float, float]] = {}

    def new(self, name: str, example: int) -> Expr:
        """A symbol for a positive size. Its name is `name`, unless that is taken."""
        stem, count = name, 1
        while name in self.examples:
            name = f"{stem}_{(count := count + 1)}"
        self.examples[name] = example
        return dims.symbol(name)

    def simplified(self, size: Size) -> Size:
        """`size` without the symbols that have been replaced."""
        if isinstance(size, int):
            return size
        return dims.evaluate(dims.evaluate(size, {str(EMPTY): 0}), self.replaced)

    def example(self, size: Size) -> int:
        return dims.value_of(self.simplified(size), lambda each: self.examples[each.name])

    def proved_at_most(self, left: Size, right: Size) -> bool | None:
        """Whether `left <= right`, if that follows from the guards so far."""
        gap = self.simplified(right - left)
        if isinstance(gap, int):
            return gap >= 0
        if abs(gap.constant) >= _BEYOND_ANY_ARRAY:
            return self.example(gap) >= 0
        core, scale = _core(gap)
        low, high = sorted(end * scale + gap.constant for end in self._range(core))
        if low >= 0 or dims.at_most(0, gap):
            return True
        return False if high < 0 or dims.at_most(gap, -1) else None

    def at_most(self, left: Size, right: Size) -> bool:
        if (proved := self.proved_at_most(left, right)) is not None:
            return proved
        holds = self.example(right - left) >= 0
        self._assume(right - left if holds else left - right - 1, 0, math.inf)
        return holds

    def equal(self, left: Size, right: Size) -> bool:
        if gap := self.example(right - left):
            self.at_most(*((right, left) if gap > 0 else (left, right)))
        else:
            self._assume_zero(self.simplified(right - left))
        return not gap

    def fixed(self, size: Size) -> int:
        """The number that `size` is. Another call with another number is traced anew."""
        self.equal(size, value := self.example(size))
        return value

    def _range(self, core: Expr) -> tuple[float, float]:
        low, high = dims.bounds(core)
        return self._ranges.get(core, (low, high if high < _BEYOND_ANY_ARRAY else math.inf))

    def _assume_zero(self, size: Size) -> None:
        """In the plain terms that the solver turns into ranges, where the example allows that."""
        for each in sorted(dims.symbols_of(size)):
            if (quotient := dims.divide_exactly(size, each.expr)) is not None:
                size = quotient
        if isinstance(size, int):
            return
        atoms = dict.fromkeys(atom for monomial in size.terms for atom in monomial)
        for atom in (each for each in atoms if isinstance(each, dims.Quotient)):
            dividend: Size = atom.dividend
            if len(dims.symbols_of(size)) == 1 and self.example(dividend % atom.divisor):
                dividend -= atom.dividend.constant  # A padded stride rounds up.
            if not self.example(dividend % atom.divisor):
                self._assume(dividend % atom.divisor, 0, 0)
        self._assume(size, 0, 0)

    def _assume(self, size: Size, low: float, high: float) -> None:
        size = self.simplified(size)
        if isinstance(size, int):
            return
        core, scale = _core(size)
        ends = [(end - size.constant) * (1 if scale > 0 else -1) for end in (low, high)]
        low, high = sorted(ends)
        low = -(-low // abs(scale)) if math.isfinite(low) else low
        high = high // abs(scale) if math.isfinite(high) else high
        known = self._range(core)
        least, most = max(known[0], low), min(known[1], high)
        if (least, most) == known:
            return
        self._ranges[core] = least, most
        if least == most:
            self.guards.append(Guard(core, least, most, self.asker))
            self._replace_newest(core - int(least))
        else:
            self.guards.append(Guard(core, low, high, self.asker))

    def _replace_newest(self, zero: Size) -> None:
        """Only the newest, so that each symbol that remains is still observed as it is."""
        symbols = {each.name: each for each in dims.symbols_of(zero)}
        newest = next(symbols[name] for name in reversed(self.examples) if name in symbols)
        if (slope := dims.coefficient(zero, newest)) in (1, -1):
            found = {newest.name: newest.expr - zero * slope}
            self.replaced = {k: dims.evaluate(v, found) for k, v in self.replaced.items()} | found
            self.at_most(1, found[newest.name])


def _core(size: Expr) -> tuple[Expr, int]:
    """`(core, scale)` with `size == core * scale + size.constant`. Multiples share their core."""
    first = min(size.terms, key=lambda monomial: list(map(str, monomial)))
    scale = math.gcd(*size.terms.values()) * (1 if size.terms[first] > 0 else -1)
    return Expr({monomial: factor // scale for monomial, factor in size.terms.items()}, 0), scale
