"""What the symbols of a solved network must satisfy, in the plainest form that can be found."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import (
    Expr,
    Size,
    Symbol,
    as_symbol,
    evaluate,
    parse_size,
    substitute,
    symbols_of,
)
from shapewright.solver.domains import Domain, UnsatisfiableError, find_domains
from shapewright.solver.equations import isolate
from shapewright.solver.facts import Condition
from shapewright.solver.ranges import range_of
from shapewright.solver.search import search

__all__ = ["Requirements", "UnsatisfiableError", "analyse", "describe", "parse_condition"]

SAMPLES = 4
MAX_CANDIDATES = 4096


@dataclass(frozen=True)
class Requirements:
    """The values that symbols may take.

    `aliases` gives some symbols in terms of others, each of which has a domain. `relations` are
    the conditions that domains cannot express. `conditions` states all of this, for users.
    """

    domains: Mapping[Symbol, Domain] = field(default_factory=dict)
    aliases: Mapping[Symbol, Size] = field(default_factory=dict)
    relations: Sequence[Condition] = ()
    conditions: Sequence[Condition] = ()

    @property
    def forced(self) -> dict[Symbol, int]:
        """The symbols that have only one possible value."""
        return {s: domain.low for s, domain in self.domains.items() if domain.low == domain.high}

    @cached_property
    def smallest(self) -> dict[Symbol, int]:
        """Small values that meet every requirement."""
        return self._point(0, 0) or {symbol: each.low for symbol, each in self.domains.items()}

    @cached_property
    def samples(self) -> list[dict[Symbol, int]]:
        """A few unremarkable values that meet every requirement, for comparing sizes."""
        return [self._point(60, shift) or self.smallest for shift in range(SAMPLES)]

    def simplify(self, size: Size) -> Size:
        """An equal size, given the requirements: `4*(H // 4)` is `H` if `H % 4 == 0`."""
        size = substitute(size, self.aliases)
        for symbol in sorted(symbols_of(size)):
            if symbol in self.domains and self.domains[symbol].modulus > 1:
                size = self.domains[symbol].simplify(size)
        low, high = range_of(size, {s: (each.low, each.high) for s, each in self.domains.items()})
        return low if low == high else size

    def agree(self, left: Size, right: Size) -> bool:
        """Whether two sizes are equal, as far as the requirements and some samples show."""
        difference = left - right
        return difference == 0 or all(substitute(difference, at) == 0 for at in self.samples)

    def broken(self, values: Mapping[str, int]) -> list[Condition]:
        """The conditions that these values decide and do not meet."""
        sizes = ((each, evaluate(each.size, values)) for each in self.conditions)
        return [c for c, size in sizes if isinstance(size, int) and not c.low <= size <= c.high]

    def given(self, values: Mapping[str, int]) -> Requirements:
        """The requirements on the other symbols, once these have values."""
        rest = [symbol for symbol in (*self.domains, *self.aliases) if symbol.name not in values]
        return analyse([c._replace(size=evaluate(c.size, values)) for c in self.conditions], rest)

    def nearest(self, name: str, values: Mapping[str, int]) -> list[int]:
        """The closest values below and above `values[name]` that work with the other values."""
        others = {key: value for key, value in values.items() if key != name}
        conditions = [
            each._replace(size=evaluate(each.size, others))
            for each in self.conditions
            if any(symbol.name == name for symbol in symbols_of(each.size))
        ]
        try:
            alone = analyse(conditions, [Symbol(name)])
        except UnsatisfiableError:
            return []
        domain = alone.domains[Symbol(name)]
        working = (
            (value for value in islice(side, MAX_CANDIDATES) if not alone.broken({name: value}))
            for side in domain.around(values[name])
        )
        return [value for side in working for value in islice(side, 1)]

    def _point(self, spacing: int, shift: int) -> dict[Symbol, int] | None:
        domains = list(self.domains.values())
        ranges = {}
        for position, domain in enumerate(domains, 1):
            low, high = domain.step.low, domain.step.high
            ranges[domain.step] = min(low + position * spacing + shift, high), high
        forms = {domain.symbol: domain.form for domain in domains}
        relations = [each._replace(size=substitute(each.size, forms)) for each in self.relations]
        for steps in search(relations, 1, ranges).found:
            point = {d.symbol: d.modulus * steps[d.step] + d.residue for d in domains}
            derived = {symbol: substitute(size, point) for symbol, size in self.aliases.items()}
            return point | {s: value for s, value in derived.items() if isinstance(value, int)}
        return None


def analyse(conditions: Iterable[Condition], symbols: Sequence[Symbol]) -> Requirements:
    """Simplify conditions on parameters. Others are expressed by `symbols` if they can be."""
    distinct: dict[object, Condition] = {}
    for condition in conditions:
        distinct.setdefault(condition[:3], condition)
    aliases, equalities, rest = _find_aliases(list(distinct.values()), symbols)
    mentioned = [symbol for each in rest for symbol in sorted(symbols_of(each.size))]
    mentioned += [symbol for size in aliases.values() for symbol in sorted(symbols_of(size))]
    free = [symbol for symbol in dict.fromkeys([*symbols, *mentioned]) if symbol not in aliases]
    domains, relations = find_domains(rest, free)
    stated = [each for domain in domains.values() for each in domain.conditions]
    return Requirements(domains, aliases, relations, [*equalities, *stated, *relations])


def describe(condition: Condition) -> str:
    """A condition as a Python expression, such as `H % 4 == 0`."""
    size, low, high, _ = condition
    if isinstance(size, int):
        return str(low <= size <= high)
    sign, bound = ("==", low) if low == high else (">=", low) if high == math.inf else ("<=", high)
    if all(factor < 0 for factor in size.terms.values()):
        return describe(Condition(-size, -high, -low))
    left = Expr({monomial: factor for monomial, factor in size.terms.items() if factor > 0}, 0)
    return f"{left} {sign} {left - size + int(bound)}"


def parse_condition(text: object) -> Condition:
    """Read what `describe` wrote."""
    parts = re.split(" (==|>=|<=) ", text) if isinstance(text, str) else []
    if len(parts) != 3:
        raise ShapewrightError("E_SCHEMA", f"{text!r:.80} is not a requirement")
    left, sign, right = parts
    low, high = -math.inf if sign == "<=" else 0, math.inf if sign == ">=" else 0
    return Condition(parse_size(left) - parse_size(right), low, high)


def _find_aliases(
    conditions: list[Condition], kept: Sequence[Symbol]
) -> tuple[dict[Symbol, Size], list[Condition], list[Condition]]:
    aliases: dict[Symbol, Size] = {}
    equalities, rest = [], []
    for condition in conditions:
        size = substitute(condition.size, aliases)
        found = next(_alias(size, kept), None) if condition.is_equation else None
        if found is None:
            rest.append(condition)
            continue
        symbol, value, remainder = found
        aliases = {s: substitute(each, {symbol: value}) for s, each in aliases.items()}
        aliases[symbol] = value
        rest.append(Condition.at_least(value, symbol.low, condition.claims))
        rest.append(Condition(remainder, claims=condition.claims))
        if symbol in kept:
            equalities.append(Condition(symbol.expr - value, claims=condition.claims))
    return aliases, equalities, [c._replace(size=substitute(c.size, aliases)) for c in rest]


def _alias(size: Size, kept: Sequence[Symbol]) -> Iterator[tuple[Symbol, Size, Size]]:
    symbols = symbols_of(size)
    if isinstance(size, int) or len(symbols) < 2:
        return
    spare = sorted(symbols.difference(kept))
    for symbol in spare or [symbol for symbol in reversed(kept) if symbol in symbols]:
        solution = isolate(size, symbol)
        # S == T is worth substituting; T == 12 - S would only obscure the shapes.
        if solution and (spare or (solution[1] == 0 and _grows(solution[0]))):
            yield symbol, *solution


def _grows(size: Size) -> bool:
    return bool(as_symbol(size)) or (isinstance(size, Expr) and min(size.terms.values()) > 0)
