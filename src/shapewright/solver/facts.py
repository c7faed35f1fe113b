"""What the solver is told, what it derives, and the reasons that link them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from shapewright.dims import Expr, Size, Symbol

Relation = Literal["==", ">=", "<=", "multiple of"]


class Claim(NamedTuple):
    """`left relation right`, stated at `site` about `what` (such as "the width")."""

    site: Any
    what: str
    left: Size
    relation: Relation
    right: Size
    code: str = "E_CONSTRAINT"

    @property
    def demand(self) -> str:
        """The words that go before the right side, as in "must be at least 3"."""
        return {"==": "", ">=": "at least ", "<=": "at most "}.get(self.relation, "a multiple of ")

    @property
    def concerns_rank(self) -> bool:
        return self.what.startswith("the rank")


class Condition(NamedTuple):
    """`low <= size <= high`, which follows from `claims`. Either end may be infinite."""

    size: Size
    low: float = 0
    high: float = 0
    claims: tuple[Claim, ...] = ()

    @property
    def is_equation(self) -> bool:
        return self.low == self.high

    @classmethod
    def at_least(cls, size: Size, low: int, claims: tuple[Claim, ...] = ()) -> Condition:
        return cls(size, low, math.inf, claims)


@dataclass(eq=False, slots=True)
class Fact:
    """Something derived from `claim` and from earlier facts. Without a claim it only joins them."""

    claim: Claim | None
    premises: tuple[Fact, ...] = ()


class Unknown(Expr):
    """A size to be solved for. Once bound, `value` may still mention other unknowns."""

    __slots__ = ("fact", "index", "label", "symbol", "value", "watchers")

    def __init__(self, index: int, label: str, low: int, high: int) -> None:
        self.symbol = Symbol(f"?{index}", low, high)
        super().__init__({(self.symbol,): 1}, 0)
        self.index = index
        self.label = label
        self.value: Size | None = None
        self.fact: Fact | None = None
        self.watchers: list[Any] = []


class Side(NamedTuple):
    """One side of a claim as far as it was solved, and the facts that made it so."""

    value: Size
    facts: tuple[Fact, ...]


@dataclass(frozen=True, slots=True)
class Conflict:
    """A claim that cannot hold. `others` are the claims that it cannot hold together with."""

    claim: Claim
    left: Side
    right: Side
    others: tuple[Fact, ...] = ()

    @property
    def facts(self) -> list[Fact]:
        return history((*self.left.facts, *self.right.facts, *self.others))


def claims_of(condition: Condition, site: Any, what: str) -> list[Claim]:
    """The claims by which `site` would state a condition."""
    size, low, high, _ = condition
    if low == high:
        return [Claim(site, what, size, "==", int(low))]
    ends: list[tuple[Relation, float]] = [(">=", low), ("<=", high)]
    return [Claim(site, what, size, sign, int(end)) for sign, end in ends if math.isfinite(end)]


def history(facts: Iterable[Fact]) -> list[Fact]:
    """The stated facts that `facts` rest on, the nearest first."""
    found = list(dict.fromkeys(facts))
    seen = set(found)
    for fact in found:
        fresh = [premise for premise in dict.fromkeys(fact.premises) if premise not in seen]
        seen.update(fresh)
        found += fresh
    return [fact for fact in found if fact.claim is not None]
