"""Integer expressions in one canonical form: polynomials over symbols, quotients and clamps.

Arithmetic returns a plain `int` whenever the result is constant, so `==` on two sizes is a sound
(though incomplete) proof that they are equal. `//` and `%` round towards minus infinity.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

MAX_SIZE = 2**63 - 1


class Symbol(NamedTuple):
    """A named integer with an inclusive range.

    The compiler uses two special kinds. A counter has a `last` value, which may depend on sizes.
    A size that is known only at run time has a `typical` value, as has a counter that it bounds.
    """

    name: str
    low: int = 1
    high: int = MAX_SIZE
    last: Size | None = None
    typical: int | None = None

    @property
    def expr(self) -> Expr:
        return Expr({(self,): 1}, 0)

    def __str__(self) -> str:
        return self.name


class Quotient(NamedTuple):
    """`dividend // divisor`."""

    dividend: Expr
    divisor: int
    operator: str = "//"  # Tuples compare by content, so this tells it from a remainder.

    def __str__(self) -> str:
        return f"{_operand(self.dividend)} // {self.divisor}"


class Remainder(NamedTuple):
    """`dividend % divisor`."""

    dividend: Expr
    divisor: int

    def __str__(self) -> str:
        return f"{_operand(self.dividend)} % {self.divisor}"


class Clamp(NamedTuple):
    """`value`, moved to the nearer end of `low..high` if it lies outside."""

    value: Expr
    low: int
    high: int

    def __str__(self) -> str:
        return f"clamp({self.value}, {self.low}, {self.high})"


Atom: TypeAlias = Symbol | Quotient | Remainder | Clamp
Monomial: TypeAlias = tuple[Atom, ...]


class Expr:
    """`constant` plus a non-empty sum of products of atoms, each with a non-zero coefficient."""

    __slots__ = ("_bounds", "_hash", "_symbols", "_text", "constant", "terms")

    def __init__(self, terms: Mapping[Monomial, int], constant: int) -> None:
        self.terms = terms
        self.constant = constant
        self._hash: int | None = None
        self._bounds: tuple[int, int] | None = None
        self._symbols: frozenset[Symbol] | None = None
        self._text: str | None = None

    def __reduce__(self) -> tuple[type[Expr], tuple[Mapping[Monomial, int], int]]:
        return Expr, (self.terms, self.constant)  # A cached hash is valid in one process only.

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Expr)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int):
            if not other:
                return self
            shifted = Expr(self.terms, self.constant + other)
            shifted._symbols = self._symbols
            if self._bounds:
                shifted._bounds = self._bounds[0] + other, self._bounds[1] + other
            return shifted
        if not isinstance(other, Expr):
            return NotImplemented
        return _polynomial(
            (*self.terms.items(), *other.terms.items()), self.constant + other.constant
        )

    __radd__ = __add__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            return Expr({m: c * other for m, c in self.terms.items()}, self.constant * other)
        return _multiply(self, other) if isinstance(other, Expr) else NotImplemented

    __rmul__ = __mul__

    def __floordiv__(self, divisor: Size) -> Size:
        if isinstance(divisor, Expr):
            quotient = divide_exactly(self, divisor)
            if quotient is None:
                raise ArithmeticError(f"{divisor} does not divide {self}")
            return quotient
        return _floor_divide(self, divisor) if divisor >= 0 else -self // -divisor

    def __mod__(self, divisor: int) -> Size:
        return _remainder(self, divisor) if divisor >= 0 else -(-self % -divisor)

    def __repr__(self) -> str:
        self._text = self._text or self._spell()  # Products sort their atoms by it.
        return self._text

    def _spell(self) -> str:
        terms = sorted(self.terms.items(), key=lambda term: (term[1] < 0, *map(str, term[0])))
        text = ""
        for monomial, factor in terms:
            bare = len(monomial) == 1 and (factor == 1 or (factor == -1 and bool(text)))
            parts = [str(atom) if bare else _operand(_atom(atom)) for atom in monomial]
            if abs(factor) != 1:
                parts.insert(0, str(abs(factor)))
            sign = (" - " if factor < 0 else " + ") if text else ("-" if factor < 0 else "")
            text += sign + "*".join(parts)
        if self.constant:
            text += f" {'-' if self.constant < 0 else '+'} {abs(self.constant)}"
        return text


Size: TypeAlias = int | Expr


def symbol(name: str, low: int = 1, high: int = MAX_SIZE) -> Expr:
    """A size that stands for any integer in `low..high`."""
    return Symbol(name, low, high).expr


def clamp(value: Size, low: int, high: Size = MAX_SIZE) -> Size:
    """`min(max(value, low), high)`."""
    if isinstance(high, Expr):
        return high - clamp(high - clamp(value, low), 0)
    least, most = bounds(value)
    most = min(most, MAX_SIZE)
    if most <= low or low == high:
        return low
    if least >= high:
        return high
    if isinstance(value, int) or (low <= least and most <= high):
        return value
    return _atom(Clamp(value, low, high))


def bounds(size: Size) -> tuple[int, int]:
    """An inclusive range that holds every value of `size`."""
    if isinstance(size, int):
        return size, size
    if size._bounds is None:
        low, high = size._bounds = termwise_bounds(size)
        if any(each.typical is not None for each in symbols_of(size)):
            from shapewright.dims.proofs import least  # It is written in terms of this module.

            size._bounds = max(low, least(size)), min(high, -least(-size))
    return size._bounds


def termwise_bounds(size: Size) -> tuple[int, int]:
    """Bounds that take each term on its own."""
    if isinstance(size, int):
        return size, size
    low = high = size.constant
    for monomial, factor in size.terms.items():
        least = most = factor
        for atom in monomial:
            a, b = atom_bounds(atom)
            corners = (least * a, least * b, most * a, most * b)
            least, most = min(corners), max(corners)
        low += least
        high += most
    return low, high


def symbols_of(size: Size) -> frozenset[Symbol]:
    """The symbols that `size` mentions."""
    if isinstance(size, int):
        return frozenset()
    if size._symbols is None:
        found: set[Symbol] = set()
        for monomial in size.terms:
            for atom in monomial:
                found.update((atom,) if isinstance(atom, Symbol) else symbols_of(atom[0]))
        size._symbols = frozenset(found)
    return size._symbols


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """Replace symbols, all at once, and simplify."""
    if isinstance(size, int):
        return size
    used = {each: value for each in symbols_of(size) if (value := values.get(each)) is not None}
    if not used:
        return size
    # The lanes and vectors of a tile differ only by constants, and so do their offsets.
    shifts: dict[Symbol, int] = {}
    for each, step in _steps(size):
        if (value := used.get(each)) is not None:
            constant = value if isinstance(value, int) else value.constant
            used[each], shifts[each] = value - constant, constant * step
    return _substituted(size, tuple(used.items())) + sum(shifts.values())


@functools.lru_cache(maxsize=1 << 12)
def _steps(size: Expr) -> tuple[tuple[Symbol, int], ...]:
    """Each symbol that occurs only as a term of its own, with its coefficient."""
    alone = {m[0]: c for m, c in size.terms.items() if len(m) == 1 and isinstance(m[0], Symbol)}
    others = Expr({m: c for m, c in size.terms.items() if len(m) > 1 or m[0] not in alone}, 0)
    return tuple((each, step) for each, step in alone.items() if each not in symbols_of(others))


@functools.lru_cache(maxsize=1 << 12)
def _substituted(size: Expr, pairs: tuple[tuple[Symbol, Size], ...]) -> Size:
    values = dict(pairs)
    terms: list[tuple[Monomial, int]] = []
    constant = size.constant
    for monomial, factor in size.terms.items():
        if len(monomial) == 1 and isinstance(monomial[0], Symbol) and monomial[0] not in values:
            terms.append((monomial, factor))
            continue
        product = _substitute_atom(monomial[0], values)
        for atom in monomial[1:]:
            product = product * _substitute_atom(atom, values)
        if isinstance(product, int):
            constant += product * factor
        else:
            constant += product.constant * factor
            terms += [(m, c * factor) for m, c in product.terms.items()]
    return _polynomial(terms, constant)


def divide_exactly(dividend: Size, divisor: Size) -> Size | None:
    """The polynomial `q` for which `q * divisor == dividend`, if there is one."""
    if divisor == 0:
        return None
    lead, lead_factor = _leading_term(divisor)
    quotient: Size = 0
    while dividend != 0:
        monomial, factor = _leading_term(dividend)
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        term = Expr({tuple(rest): factor // lead_factor}, 0) if rest else factor // lead_factor
        quotient += term
        dividend -= term * divisor
    return quotient


def _leading_term(size: Size) -> tuple[Monomial, int]:
    if isinstance(size, int):
        return (), size
    return min(size.terms.items(), key=lambda term: (-len(term[0]), *map(str, term[0])))


def _atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1}, 0)


def _operand(size: Expr) -> str:
    text = str(size)
    return text if text.isidentifier() else f"({text})"


def atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    low, high = bounds(atom[0])
    if isinstance(atom, Quotient):
        return low // atom.divisor, high // atom.divisor
    if isinstance(atom, Remainder):
        return 0, atom.divisor - 1
    return max(low, atom.low), min(high, atom.high)


def _substitute_atom(atom: Atom, values: Mapping[Symbol, Size]) -> Size:
    if isinstance(atom, Symbol):
        value = values.get(atom)
        return atom.expr if value is None else value
    inner = substitute(atom[0], values)
    if isinstance(atom, Quotient):
        return inner // atom.divisor
    if isinstance(atom, Remainder):
        return inner % atom.divisor
    return clamp(inner, atom.low, atom.high)


def _polynomial(terms: Iterable[tuple[Monomial, int]], constant: int) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    if 0 in total.values():
        total = {monomial: factor for monomial, factor in total.items() if factor}
    for monomial, factor in total.items():
        atom = monomial[0]
        if type(atom) is Remainder and len(monomial) == 1 and len(total) > 1:
            if any(atom in other for other in total if len(other) > 1):
                continue  # Its coefficient is a polynomial, which is better kept whole.
            # A reshape that is undone leaves d*(x // d) + x % d, which is x.
            quotient = atom.dividend // atom.divisor * (atom.divisor * factor)
            if isinstance(quotient, Expr) and quotient.terms.items() <= total.items():
                rest = [t for t in total.items() if t[0] != monomial and t[0] not in quotient.terms]
                return _polynomial(rest, constant - quotient.constant) + atom.dividend * factor
    return Expr(total, constant) if total else constant


@functools.lru_cache(maxsize=1 << 12)
def _multiply(left: Expr, right: Expr) -> Size:
    products = [
        (tuple(sorted(first + second, key=str)), a * b)
        for first, a in left.terms.items()
        for second, b in right.terms.items()
    ]
    products += [(m, c * right.constant) for m, c in left.terms.items()]
    products += [(m, c * left.constant) for m, c in right.terms.items()]
    return _polynomial(products, left.constant * right.constant)


def _split(size: Expr, divisor: int) -> tuple[Size, Size]:
    """`(whole, rest)` for which `size == whole * divisor + rest`, with a plain `rest`."""
    whole = {m: c // divisor for m, c in size.terms.items() if c % divisor == 0}
    rest = {m: c for m, c in size.terms.items() if c % divisor}
    carry, constant = divmod(size.constant, divisor)
    return Expr(whole, carry) if whole else carry, Expr(rest, constant) if rest else constant


def _low_digits(size: Expr, divisor: int) -> tuple[int, Size, Size] | None:
    """`(base, high, low)` with `size == high * base + low`, `0 <= low < base`, `base | divisor`."""
    for base in sorted({math.gcd(c, divisor) for c in size.terms.values()} - {1}, reverse=True):
        high, low = _split(size, base)
        least, most = bounds(low)
        carry = least // base
        if most // base == carry:
            return base, high + carry, low - carry * base
    return None


@functools.lru_cache(maxsize=1 << 14)
def _floor_divide(size: Expr, divisor: int) -> Size:
    whole, rest = _split(size, divisor)
    low, high = bounds(rest)
    if isinstance(rest, int) or low // divisor == high // divisor:
        return whole + low // divisor
    if digits := _low_digits(rest, divisor):
        base, upper, _ = digits
        return whole + upper // (divisor // base)
    for (atom, *others), factor in rest.terms.items():
        if isinstance(atom, Quotient) and factor == 1 and not others:
            # (x // a + y) // b == (x + a*y) // (a*b)
            dividend = atom.dividend + (rest - _atom(atom)) * atom.divisor
            return whole + dividend // (atom.divisor * divisor)
        if isinstance(atom, Remainder) and atom.divisor == divisor and not others:
            # x - x % d is d * (x // d)
            remainder = atom.dividend - atom.dividend // divisor * divisor
            exact = rest - _atom(atom) * factor + remainder * factor
            if isinstance(exact, int) or isinstance(_split(exact, divisor)[1], int):
                return whole + exact // divisor
    return whole + _atom(Quotient(rest, divisor))


@functools.lru_cache(maxsize=1 << 14)
def _remainder(size: Expr, divisor: int) -> Size:
    _, rest = _split(size, divisor)
    low, high = bounds(rest)
    if isinstance(rest, int) or low // divisor == high // divisor:
        return rest - low // divisor * divisor
    if digits := _low_digits(rest, divisor):
        base, upper, lower = digits
        return upper % (divisor // base) * base + lower
    for (atom, *others), factor in rest.terms.items():
        if isinstance(atom, Remainder) and not others and atom.divisor % divisor == 0:
            return (rest + (atom.dividend - _atom(atom)) * factor) % divisor
    return _atom(Remainder(rest, divisor))
