"""A kernel, the loops that kernels can stand in, and a whole program of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from shapewright import dims
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Choice,
    Constant,
    Element,
    Formula,
    Index,
    Rewriter,
    Total,
    parts,
)
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import Op
from shapewright.runtime.image import Check

Axes: TypeAlias = tuple[Symbol, ...]


def axis(name: str, length: int) -> Symbol:
    return Symbol(name, 0, length - 1)


def extent(symbol: Symbol) -> int:
    return symbol.high + 1


def volume(axes: Iterable[Symbol]) -> int:
    return math.prod(map(extent, axes))


def new_axes(prefix: str, shape: Sequence[int]) -> tuple[Axes, tuple[Size, ...]]:
    """An axis for each extent above 1, and the index that they form."""
    symbols = [axis(f"{prefix}{number}", length) for number, length in enumerate(shape)]
    return tuple(s for s in symbols if s.high), tuple(s.expr if s.high else 0 for s in symbols)


@dataclass(frozen=True, slots=True)
class Reduction:
    """Folds `term` over `axes`, in row-major order."""

    op: Op
    axes: Axes
    term: Formula


@dataclass(frozen=True, slots=True, eq=False)
class Tiling:
    """How a contraction uses the registers. Its term is `rows * panel`, in that order."""

    columns: Symbol  # the axis that lies along the lanes; only the panel depends on it
    vectors: int
    rows: Mapping[Symbol, int]  # a tile's extent on each axis that only the rows depend on
    packed: bool  # if so the panel is contiguous, in order of use, and padded to whole vectors


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """For each point of `axes`, in any order, `target = value`."""

    axes: Axes
    target: Element
    value: Formula
    reduction: Reduction | None = None
    bindings: tuple[tuple[Symbol, Formula], ...] = ()  # offsets that come from data, in order
    line: int | None = None
    unrolled: Axes = ()  # short axes whose points share most of their work
    tiling: Tiling | None = None

    @property
    def reduction_axes(self) -> Axes:
        return self.reduction.axes if self.reduction else ()

    @property
    def formulas(self) -> list[Formula]:
        term = [self.reduction.term] if self.reduction else []
        return parts([*(position for _, position in self.bindings), *term, self.value])

    @property
    def reads(self) -> list[Element]:
        return [formula for formula in self.formulas if isinstance(formula, Element)]

    @property
    def sizes(self) -> list[Size]:
        """Every index expression."""
        found = list(self.target.index)
        for formula in self.formulas:
            if isinstance(formula, Element):
                found += formula.index
            elif isinstance(formula, Index | Choice):
                found.append(formula.size if isinstance(formula, Index) else formula.position)
        return found

    @property
    def factors(self) -> tuple[Element, Element] | None:
        """The two operands, if this is a contraction: a sum of products of two elements."""
        match self.reduction:
            case Reduction(Op.ADD, _, Apply(Op.MUL, (Element() as left, Element() as right))):
                return left, right
        return None

    def rewritten(
        self,
        values: Mapping[Symbol, Size],
        leaf: Callable[[Element | Total], Formula] = lambda leaf: leaf,
    ) -> Kernel:
        """Rewrite every formula. Each axis gives way to the symbols of its value."""
        rewrite = Rewriter(values, leaf)

        def renamed(axes: Axes) -> Axes:
            groups = (sorted(dims.symbols_of(values.get(a, a.expr))) for a in axes)
            return tuple(dict.fromkeys(symbol for group in groups for symbol in group))

        target, reduction = rewrite(self.target), self.reduction
        assert isinstance(target, Element)
        return replace(
            self,
            axes=renamed(self.axes),
            target=target,
            value=rewrite(self.value),
            reduction=reduction
            and Reduction(reduction.op, renamed(reduction.axes), rewrite(reduction.term)),
            bindings=tuple((symbol, rewrite(position)) for symbol, position in self.bindings),
        )


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """Runs its kernels once for each value of `counter`; each of them may use every thread."""

    counter: Symbol
    body: tuple[Item, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Nest:
    """A loop that the user wrote, which becomes one routine with all that it holds."""

    counter: Symbol
    count: Constant | Element  # a scalar
    parallel: bool
    body: tuple[Item, ...]


Item: TypeAlias = Kernel | Scan | Nest


@dataclass(frozen=True, slots=True)
class KernelProgram:
    """Items in running order. A kernel that fills a constant runs only once, at load."""

    items: tuple[Item, ...]
    weights: tuple[Buffer, ...]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    checks: tuple[Check, ...]

    def map(self, rewrite: Callable[[Kernel], Iterable[Kernel]]) -> KernelProgram:
        """Replace each kernel with any number of others."""

        def block(items: Iterable[Item]) -> Iterator[Item]:
            for item in items:
                if isinstance(item, Kernel):
                    yield from rewrite(item)
                else:
                    yield replace(item, body=tuple(block(item.body)))

        return replace(self, items=tuple(block(self.items)))


def kernels_in(items: Iterable[Item]) -> Iterator[Kernel]:
    for item in items:
        yield from (item,) if isinstance(item, Kernel) else kernels_in(item.body)


def buffers_in(item: Item) -> list[Buffer]:
    """The buffers that an item touches, in order of first mention."""
    if isinstance(item, Kernel):
        found = [element.buffer for element in (item.target, *item.reads)]
    else:
        count = item.count if isinstance(item, Nest) else None
        found = [count.buffer] if isinstance(count, Element) else []
        found += [buffer for inner in item.body for buffer in buffers_in(inner)]
    return list(dict.fromkeys(found))
