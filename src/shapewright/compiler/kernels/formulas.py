"""Formulas: what one element is, as a function of loop indices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias, TypeGuard

from shapewright import dims
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import DType, Op


class Role(Enum):
    """Who owns a buffer and how long it lives."""

    __hash__ = object.__hash__  # as for `DType`

    INPUT = "input"
    OUTPUT = "output"
    WEIGHT = "weight"
    LITERAL = "literal"  # part of the code
    FAULTS = "faults"  # read by the runtime after each call
    CONSTANT = "constant"  # computed once, from weights and literals
    SCRATCH = "scratch"  # computed in each call; it reads as zero outside its shape
    SLICE = "slice"  # the part of a scratch buffer that one thread of a band is working on
    LOCAL = "local"  # private to one iteration of a hand-written loop

    @property
    def is_constant(self) -> bool:
        return self in (Role.WEIGHT, Role.LITERAL, Role.CONSTANT)

    @property
    def is_per_thread(self) -> bool:
        return self in (Role.SLICE, Role.LOCAL)

    @property
    def is_per_call(self) -> bool:
        return self is Role.SCRATCH or self.is_per_thread

    @property
    def has_free_layout(self) -> bool:
        return self in (Role.CONSTANT, Role.SCRATCH)


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A tensor in memory. Where each element lies is decided later, by its layout."""

    role: Role
    dtype: DType
    shape: tuple[Size, ...]
    name: str | None = None
    data: bytes | None = None
    streams: int = 0  # how many leading dimensions a kernel walks at every point of, side by side
    is_packed: bool = False  # a copy of an operand, in the order in which one kernel reads it
    innermost: int | None = None  # a dimension whose elements must be adjacent, to be read in words

    @property
    def kind(self) -> Hashable:
        """All but its name and identity."""
        placement = self.streams, self.is_packed, self.innermost
        return self.role, self.dtype, self.shape, self.data, placement

    @property
    def typical_bytes(self) -> int:
        return dims.typical(dims.product(self.shape)) * self.dtype.itemsize


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    value: float
    dtype: DType


@dataclass(frozen=True, slots=True, eq=False)
class Index:
    """A size, as an integer value."""

    size: Size
    dtype: DType


@dataclass(frozen=True, eq=False)
class Element:
    """One element of a buffer: by its index, or if `is_flat` by its one offset in memory."""

    buffer: Buffer
    index: tuple[Size, ...]
    is_flat: bool = False

    @property
    def offset(self) -> Size:
        assert self.is_flat
        return self.index[0]

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*map(dims.symbols_of, self.index))


@dataclass(frozen=True, slots=True, eq=False)
class Apply:
    """An elementwise op of the tensor IR."""

    op: Op
    operands: tuple[Formula, ...]
    dtype: DType


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """`below` where `position < limit`, else `above`. Both are in bounds everywhere."""

    position: Size
    limit: int
    below: Formula
    above: Formula
    dtype: DType


@dataclass(frozen=True, slots=True, eq=False)
class Lookup:
    """`body`, with `symbol` standing for the value of `position`, clamped to its range."""

    symbol: Symbol
    position: Formula
    body: Formula
    dtype: DType


@dataclass(frozen=True, slots=True, eq=False)
class Total:
    """The result of the kernel's reduction."""

    dtype: DType


Formula: TypeAlias = Constant | Index | Element | Apply | Choice | Lookup | Total


def apply(op: Op, *operands: Formula) -> Formula:
    return Apply(op, operands, DType.BOOL if op is Op.CMPLT else operands[-1].dtype)


def is_product(formula: Formula) -> TypeGuard[Apply]:
    return isinstance(formula, Apply) and formula.op is Op.MUL


def choose(
    position: Size, limit: Size, below: Callable[[], Formula], above: Callable[[], Formula]
) -> Formula:
    """A choice, unless the position's range decides it; a side that cannot occur is never built."""
    if not isinstance(limit, int):
        position, limit = position - limit, 0
    low, high = dims.bounds(position)
    if high < limit:
        return below()
    if low >= limit:
        return above()
    first = below()
    return Choice(position, limit, first, above(), first.dtype)


def select(
    position: Size, starts: Sequence[Size], cases: Sequence[Callable[[], Formula]]
) -> Formula:
    """Case `n` holds from `starts[n]` on."""
    if len(cases) == 1:
        return cases[0]()
    half = len(cases) // 2
    return choose(
        position,
        starts[half],
        lambda: select(position, starts[:half], cases[:half]),
        lambda: select(position, starts[half:], cases[half:]),
    )


def operands_of(formula: Formula) -> tuple[Formula, ...]:
    # Every walk comes through here, and `match` takes several times as long.
    if isinstance(formula, Apply):
        return formula.operands
    if isinstance(formula, Choice):
        return formula.below, formula.above
    return (formula.position, formula.body) if isinstance(formula, Lookup) else ()


@functools.lru_cache(maxsize=4096)
def depends_on(formula: Formula) -> frozenset[Symbol | None]:
    """The symbols that a formula mentions. None stands for the reduction's total."""
    match formula:
        case Element():
            return formula.symbols
        case Total():
            return frozenset({None})
        case Index(size) | Choice(size):
            own = dims.symbols_of(size)
        case _:
            own = frozenset()
    return frozenset[Symbol | None](own).union(*map(depends_on, operands_of(formula)))


def parts(roots: Iterable[Formula]) -> list[Formula]:
    """Each formula under `roots`, once."""
    found: dict[Formula, None] = {}
    pending = list(roots)[::-1]
    while pending:
        formula = pending.pop()
        if formula not in found:
            found[formula] = None
            pending += reversed(operands_of(formula))
    return list(found)


def structure_of(formulas: Sequence[Formula], numbers: Mapping[Buffer, int]) -> Iterator[Hashable]:
    """All that there is to `formulas`, as `parts` lists them, with numbers for their buffers."""
    places = {formula: place for place, formula in enumerate(formulas)}
    for formula in formulas:
        if isinstance(formula, Element):
            yield numbers[formula.buffer], formula.index
            continue
        own: Hashable = None
        if isinstance(formula, Apply):
            own = formula.op
        elif isinstance(formula, Constant):
            own = repr(formula.value)  # 0.0 == -0.0, and NaN equals nothing.
        elif isinstance(formula, Choice):
            own = formula.position, formula.limit
        elif not isinstance(formula, Total):
            own = formula.size if isinstance(formula, Index) else formula.symbol
        operands = tuple([places[each] for each in operands_of(formula)])
        yield type(formula).__name__, formula.dtype, own, operands


def with_buffers(buffers: Mapping[Buffer, Buffer]) -> Callable[[Formula], Formula]:
    """Copies formulas, with other buffers. It is much quicker than a `Rewriter`."""
    done: dict[Formula, Formula] = {}

    def copy(formula: Formula) -> Formula:
        if (new := done.get(formula)) is None:
            if isinstance(formula, Apply):
                new = Apply(formula.op, tuple(map(copy, formula.operands)), formula.dtype)
            elif isinstance(formula, Element):
                new = Element(buffers[formula.buffer], formula.index, formula.is_flat)
            elif isinstance(formula, Choice):
                sides = copy(formula.below), copy(formula.above)
                new = Choice(formula.position, formula.limit, *sides, formula.dtype)
            elif isinstance(formula, Lookup):
                operands = copy(formula.position), copy(formula.body)
                new = Lookup(formula.symbol, *operands, formula.dtype)
            else:
                new = formula
            done[formula] = new
        return new

    return copy


class Rewriter:
    """Substitutes symbols and replaces leaves, keeping what is shared shared."""

    def __init__(
        self,
        values: Mapping[Symbol, Size],
        leaf: Callable[[Element | Total], Formula] = lambda leaf: leaf,
    ) -> None:
        self._values = values
        self._leaf = leaf
        self._done: dict[Formula, Formula] = {}

    def __call__(self, formula: Formula) -> Formula:
        if formula not in self._done:
            self._done[formula] = self._rewrite(formula)
        return self._done[formula]

    def _rewrite(self, formula: Formula) -> Formula:
        match formula:
            case Index(size, dtype):
                return Index(dims.substitute(size, self._values), dtype)
            case Element(buffer, index, is_flat) if self._values:
                moved = tuple(dims.substitute(size, self._values) for size in index)
                return self._leaf(Element(buffer, moved, is_flat))
            case Element() | Total():
                return self._leaf(formula)
            case Apply(op, operands, dtype):
                return Apply(op, tuple(map(self, operands)), dtype)
            case Choice(position, limit, below, above):
                position = dims.substitute(position, self._values)
                return choose(position, limit, lambda: self(below), lambda: self(above))
            case Lookup(symbol, position, body, dtype):
                return Lookup(symbol, self(position), self(body), dtype)
        return formula
