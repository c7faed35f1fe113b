"""Shapes whose rank may not be known yet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shapewright.dims import Expr, Size
from shapewright.solver.complexity import check_complexity
from shapewright.solver.facts import Claim, Conflict, Fact, Side, Unknown
from shapewright.solver.system import System


class Slot:
    """The shape of one tensor. `axes` is None until the rank is known; `fact` is its reason."""

    __slots__ = ("axes", "fact", "read_at", "settled", "watchers")

    def __init__(self) -> None:
        self.axes: tuple[Size, ...] | None = None
        self.fact: Fact | None = None
        self.settled = False  # No axis mentions an unknown.
        self.read_at = -1  # How many unknowns were bound when the axes were last resolved.
        self.watchers: list[Any] = []

    def read(self, system: System) -> tuple[Size, ...] | None:
        """The axes. They are resolved, unless that would lose the reasons for them."""
        is_current = self.settled or self.read_at == system.bindings
        if not (is_current or system.explain or self.axes is None):
            axes, settled = [], True
            for axis in self.axes:
                if type(axis) is not int and not system.is_solved(axis):
                    axis = system.resolve(axis)
                    settled = settled and system.is_solved(axis)
                axes.append(axis)
            self.axes, self.settled, self.read_at = tuple(axes), settled, system.bindings
        return self.axes

    def fill(
        self, system: System, axes: tuple[Size, ...], site: Any, basis: Sequence[Slot] = ()
    ) -> None:
        """Give an empty slot its axes. `site` concluded the rank from the ranks of `basis`."""
        for axis in axes:
            if type(axis) is Expr:
                check_complexity(axis)
        self.axes = axes
        if system.explain:
            premises = tuple(slot.fact for slot in basis if slot.fact)
            copied = len(premises) == 1 and any(len(s.axes or ()) == len(axes) for s in basis)
            claim = Claim(site, "the rank", len(axes), "==", len(axes))
            self.fact = premises[0] if copied else Fact(claim, premises)
        if self.watchers:
            system.wake(self)

    def refute_rank(self, system: System, claim: Claim, basis: Sequence[Slot] = ()) -> None:
        """Report that this slot's rank, on the left of the claim, does not meet it."""
        own = (self.fact,) if self.fact else ()
        other = tuple(slot.fact for slot in basis if slot.fact and slot is not self)
        system.report(Conflict(claim, Side(claim.left, own), Side(claim.right, other)))


def traceable(system: System, size: Size, site: Any, what: str, code: str = "E_CONSTRAINT") -> Size:
    """`size`, as an unknown that remembers where it came from if reasons are being kept."""
    if not system.explain or type(size) is Unknown:
        return size
    unknown = system.unknown(what)
    system.require(Claim(site, what, unknown, "==", size, code))
    return unknown
