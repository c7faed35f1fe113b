"""Turns conditions on parameters into a range and a congruence for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from shapewright.dims import (
    Expr,
    Size,
    Symbol,
    substitute,
    symbols_of,
)
from shapewright.solver.facts import Claim, Condition
from shapewright.solver.periods import by_residue, period_of
from shapewright.solver.ranges import MAX_ROUNDS, holds_throughout, tighten
from shapewright.solver.search import search

MAX_PERIOD = 4096
# A bound above this only says that some product must fit in 63 bits.
PRACTICAL_SIZE = 2**48


class UnsatisfiableError(Exception):
    """No values of the parameters satisfy all of `claims`."""

    def __init__(self, claims: Sequence[Claim]) -> None:
        super().__init__()
        self.claims = claims


class Domain(NamedTuple):
    """A symbol's values: `low`, `low + modulus` and so on up to `high`, with the reasons."""

    symbol: Symbol
    low: int
    high: int
    modulus: int = 1
    low_claims: tuple[Claim, ...] = ()
    high_claims: tuple[Claim, ...] = ()
    modulus_claims: tuple[Claim, ...] = ()

    @property
    def residue(self) -> int:
        return self.low % self.modulus

    @property
    def claims(self) -> tuple[Claim, ...]:
        return self.high_claims + self.low_claims + self.modulus_claims

    @property
    def step(self) -> Symbol:
        """A symbol that takes every value in its range as this one goes through the domain."""
        return Symbol(f"{self.symbol}/", self.low // self.modulus, self.high // self.modulus)

    @property
    def form(self) -> Size:
        """The symbol in terms of `step`."""
        return self.step.expr * self.modulus + self.residue

    @property
    def conditions(self) -> list[Condition]:
        """The domain, without whatever goes without saying."""
        size, stated = self.symbol.expr, []
        if self.modulus > 1 and self.low < self.high:
            remainder = size % self.modulus - self.residue
            stated.append(Condition(remainder, claims=self.modulus_claims))
        if self.low - (self.modulus if stated else 1) >= self.symbol.low:
            stated.append(Condition.at_least(size, self.low, self.low_claims))
        if self.high < PRACTICAL_SIZE:
            stated.append(Condition(size, -math.inf, self.high, self.high_claims))
        return stated

    def around(self, value: int) -> tuple[range, range]:
        """The values below `value`, falling, and those above it, rising."""
        below = value - 1 - (value - 1 - self.low) % self.modulus
        above = value + 1 + (self.low - value - 1) % self.modulus
        return (
            range(min(below, self.high), self.low - 1, -self.modulus),
            range(max(above, self.low), self.high + 1, self.modulus),
        )

    def restricted(self, first: int, last: int, stride: int, claims: tuple[Claim, ...]) -> Domain:
        """The part in which `step` is `first`, `first + stride` and so on up to `last`."""
        low, high = (step * self.modulus + self.residue for step in (first, last))
        return Domain(
            self.symbol,
            low,
            high,
            self.modulus * stride,
            claims if first >= self.step.low + stride else self.low_claims,
            claims if last <= self.step.high - stride else self.high_claims,
            claims if stride > 1 else self.modulus_claims,
        )

    def simplify(self, size: Size) -> Size:
        """`size` with the divisions that the congruence makes exact carried out."""
        return self.restore(substitute(size, {self.symbol: self.form}))

    def restore(self, size: Size) -> Size:
        """Write `size` in terms of the symbol where it has `step`."""
        if isinstance(size, int):
            return size
        step, multiple = self.step, self.symbol.expr - self.residue
        total: Size = size.constant
        for monomial, factor in size.terms.items():
            product: Size = 1
            for atom in monomial:
                if atom == step:
                    common = math.gcd(factor, self.modulus)
                    factor //= common
                    product *= multiple // (self.modulus // common)
                else:
                    product *= substitute(Expr({(atom,): 1}, 0), {step: multiple // self.modulus})
            total += product * factor
        return total


def find_domains(
    conditions: Sequence[Condition], symbols: Sequence[Symbol]
) -> tuple[dict[Symbol, Domain], list[Condition]]:
    """A domain for each symbol, and the conditions that those do not imply."""
    domains = {symbol: Domain(symbol, symbol.low, symbol.high) for symbol in symbols}
    for _ in range(MAX_ROUNDS):
        before = dict(domains)
        # The last layer's condition tends to imply those of the layers before it.
        conditions = [each for each in reversed(conditions) if not _absorb(each, domains)][::-1]
        if not conditions or all(domains[s][:4] == before[s][:4] for s in domains):
            break
    if conditions and search([_stepped(each, domains) for each in conditions], 1) == ([], True):
        raise _unsatisfiable(conditions, domains)
    return domains, list(conditions)


def _absorb(condition: Condition, domains: dict[Symbol, Domain]) -> bool:
    """Shrink the domains to suit the condition, and tell whether they then imply it."""
    for is_thorough in (False, True):
        stepped = _stepped(condition, domains)
        if holds_throughout(stepped, {}):
            return True
        ranges = tighten([stepped], {})
        if ranges is None:
            raise _unsatisfiable([condition], domains)
        involved = [domains[symbol] for symbol in symbols_of(condition.size)]
        for domain in involved:
            first, last = ranges.get(domain.step, domain.step[1:3])
            progression: tuple[int, int, int] | None = first, last, 1
            if is_thorough and len(involved) == 1:
                progression = _progression(stepped, domain.step, first, last)
            if progression is None:
                raise _unsatisfiable([condition], domains)
            domains[domain.symbol] = domain.restricted(*progression, condition.claims)
    stepped = _stepped(condition, domains)
    if holds_throughout(stepped, {}):
        return True
    period = period_of(stepped.size)
    if len(symbols := symbols_of(stepped.size)) != 1 or period > MAX_PERIOD:
        return False
    (step,) = symbols
    parts = by_residue([stepped], step, step.low, step.high, period)
    return all(holds_throughout(part, {}) for (part,), _, _ in parts)


def _progression(
    condition: Condition, step: Symbol, first: int, last: int
) -> tuple[int, int, int] | None:
    """The first and last value and the stride of a progression that holds every solution."""
    period = period_of(condition.size)
    if period > MAX_PERIOD:
        return first, last, 1
    ends, stride = [], 0
    for part, turn, residue in by_residue([condition], step, first, last, period):
        ranges = tighten(part, {turn: (turn.low, turn.high)})
        if ranges is not None:
            low, high = ranges[turn]
            ends += [low * period + residue, high * period + residue]
            stride = period if low < high else stride
    if not ends:
        return None
    return min(ends), max(ends), math.gcd(stride, *(end - ends[0] for end in ends)) or 1


def _stepped(condition: Condition, domains: dict[Symbol, Domain]) -> Condition:
    forms = {symbol: domains[symbol].form for symbol in symbols_of(condition.size)}
    return condition._replace(size=substitute(condition.size, forms))


def _unsatisfiable(
    conditions: Sequence[Condition], domains: dict[Symbol, Domain]
) -> UnsatisfiableError:
    symbols = sorted({symbol for each in conditions for symbol in symbols_of(each.size)})
    claims = [claim for each in conditions for claim in each.claims]
    return UnsatisfiableError(claims + [c for symbol in symbols for c in domains[symbol].claims])
