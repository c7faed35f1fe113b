"""A kernel, the loops that kernels can stand in, and a whole program of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import NamedTuple, TypeAlias, cast
from weakref import WeakValueDictionary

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
    Role,
    Total,
    depends_on,
    parts,
    structure_of,
    with_buffers,
)
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import ACCURATE_MATH, DType, Op
from shapewright.runtime.dot_products import WORD_BYTES, DotProduct
from shapewright.runtime.image import Check

Axes: TypeAlias = tuple[Symbol, ...]

_INSTRUCTIONS = {**dict.fromkeys(ACCURATE_MATH, 16), Op.DIVF: 6, Op.RECIP: 6}


def axis(name: str, length: Size) -> Symbol:
    return dims.counter(name, length - 1)


def extent(symbol: Symbol) -> Size:
    assert symbol.last is not None
    return symbol.last + 1


def position_on(symbol: Symbol) -> Size:
    """The axis as an index. One that has a single point gets no loop."""
    return 0 if symbol.last == 0 else symbol.expr


def volume(axes: Iterable[Symbol]) -> Size:
    return dims.product(map(extent, axes))


def usual(*axes: Symbol) -> int:
    """The volume at the sizes that code is tuned for."""
    total = 1
    for each in axes:
        total *= max(1, 1 + (each.high if each.typical is None else each.typical))
    return total


def split(symbol: Symbol, factor: Size) -> tuple[Symbol, Symbol]:
    """An outer and an inner axis that together count as `symbol` does."""
    count = dims.divide_exactly(extent(symbol), factor)
    assert count is not None
    return axis(f"{symbol.name}_0", count), axis(f"{symbol.name}_1", factor)


def new_axes(
    prefix: str, shape: Sequence[Size], splits: Mapping[Symbol, Size] = {}
) -> tuple[Axes, tuple[Size, ...]]:
    """An axis for each extent above 1, or two if it is in `splits`, and their index."""
    axes: list[Symbol] = []

    def count(symbol: Symbol) -> Size:
        if symbol in splits:
            outer, inner = split(symbol, splits[symbol])
            return count(outer) * extent(inner) + count(inner)
        axes.extend([symbol] * (symbol.last != 0))
        return position_on(symbol)

    index = tuple(count(axis(f"{prefix}{number}", length)) for number, length in enumerate(shape))
    return tuple(axes), index


class Dot(NamedTuple):
    """How a term `rows * panel` stands for `group` products of bytes.

    `rows` is the first of that many adjacent bytes. `panel` has as many codes of `bits` bits, in
    `words` words. If those are several, the last axis of the sum counts them.

    Code `n` belongs to byte `n % 4`. The codes of one byte follow each other from its lowest bit
    on, and go on in the same byte of the next word. So masks and shifts unpack four at a time.
    """

    instruction: DotProduct
    bits: int
    is_swapped: bool  # The panel is the instruction's left operand.
    flips_rows: bool
    flips_panel: bool

    @property
    def group(self) -> int:
        return codes_in_group(self.bits)

    @property
    def words(self) -> int:
        return self.group * self.bits // (8 * WORD_BYTES)

    def fields(self, part: int) -> Iterator[Field]:
        """Where the bits lie of the four codes from `4 * part` on."""
        word, start = divmod(part * self.bits, 8)
        count = min(self.bits, 8 - start)
        yield Field(word, start, 0, count)
        if count < self.bits:
            yield Field(word + 1, 0, count, self.bits - count)


class Field(NamedTuple):
    """Adjacent bits, with the place of the lowest in a word's byte and in their code."""

    word: int
    in_byte: int
    in_code: int
    bits: int


def codes_in_group(bits: int) -> int:
    """The fewest codes that fill whole words, a byte's worth in each byte."""
    return WORD_BYTES * 8 // math.gcd(bits, 8)


@dataclass(frozen=True, slots=True)
class Reduction:
    """Folds `term` over `axes`, in row-major order, and in blocks as the IR's `reduce` does."""

    op: Op
    axes: Axes
    term: Formula
    block: int = 0
    dot: Dot | None = None
    scaled: Formula | None = None
    """If given, this is summed over `block_axes`. Its own total is the sum over the other axes."""

    @property
    def block_axes(self) -> Axes:
        return tuple(a for a in self.axes if self.scaled and a in depends_on(self.scaled))

    @property
    def roots(self) -> list[Formula]:
        return [self.term, self.scaled] if self.scaled else [self.term]

    def mapped(self, change: Callable[[Formula], Formula]) -> Reduction:
        scaled = self.scaled and change(self.scaled)
        return Reduction(self.op, self.axes, change(self.term), self.block, self.dot, scaled)


@dataclass(frozen=True, slots=True)
class Strips:
    """How a contraction cuts up its columns. Its term is `rows * panel`, in that order."""

    vectors: int
    packed: bool  # if so the panel is contiguous, in order of use, and padded to whole strips
    rows: int = 0  # of the microkernel's tile; `flatten` chooses it, once the loops are final


class Form:
    """Stands for a kernel's structure, and is much quicker to compare."""

    __slots__ = ("__weakref__",)


_forms: WeakValueDictionary[Hashable, Form] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Kernel:
    """For each point of `axes`, in any order, `target = value`."""

    axes: Axes
    target: Element
    value: Formula
    reduction: Reduction | None = None
    bindings: tuple[tuple[Symbol, Formula], ...] = ()  # offsets that come from data, in order
    line: int | None = None
    unrolled: Axes = ()
    """Short axes whose points share most of their work. If they share a target, the first wins."""
    lanes: Symbol | None = None
    """The axis that runs along a vector. In a contraction, the columns."""
    strips: Strips | None = None

    @property
    def reduction_axes(self) -> Axes:
        return self.reduction.axes if self.reduction else ()

    @property
    def dot(self) -> Dot | None:
        return self.reduction.dot if self.reduction else None

    @property
    def group(self) -> int:
        """How many products each step of the sum stands for."""
        return self.dot.group if self.dot else 1

    @property
    def step_axes(self) -> Axes:
        """The axes of the sum, but for one that counts the words of a step."""
        return self.reduction_axes[: -1 if self.dot and self.dot.words > 1 else None]

    @functools.cached_property
    def formulas(self) -> list[Formula]:
        term = self.reduction.roots if self.reduction else []
        return parts([*(position for _, position in self.bindings), *term, self.value])

    @functools.cached_property
    def reads(self) -> list[Element]:
        return [formula for formula in self.formulas if isinstance(formula, Element)]

    @functools.cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        """In order of first mention."""
        return tuple(dict.fromkeys(element.buffer for element in (self.target, *self.reads)))

    @functools.cached_property
    def form(self) -> Form:
        """The same object for all kernels that differ only in which buffers they use."""
        formulas, reduction = [self.target, *self.formulas], self.reduction
        roots = [*(position for _, position in self.bindings), self.value]
        structure = (
            (self.axes, self.unrolled, self.lanes, self.strips, self.target.is_flat),
            reduction and (reduction.op, reduction.axes, reduction.block, reduction.dot),
            tuple(symbol for symbol, _ in self.bindings),
            tuple(map(formulas.index, roots + (reduction.roots if reduction else []))),
            tuple(buffer.kind for buffer in self.buffers),
            tuple(structure_of(formulas, {b: n for n, b in enumerate(self.buffers)})),
        )
        return _forms.setdefault(structure, Form())

    def with_buffers(self, buffers: Mapping[Buffer, Buffer], line: int | None) -> Kernel:
        """Another kernel of this form. Each buffer gives way to a different one of its kind."""
        copy, reduction = with_buffers(buffers), self.reduction
        kernel = Kernel(
            self.axes,
            cast(Element, copy(self.target)),
            copy(self.value),
            reduction and reduction.mapped(copy),
            tuple((symbol, copy(position)) for symbol, position in self.bindings),
            line,
            self.unrolled,
            self.lanes,
            self.strips,
        )
        vars(kernel).update(
            form=self.form,
            reads=[copy(read) for read in self.reads],
            buffers=tuple(buffers[buffer] for buffer in self.buffers),
        )
        return kernel

    @property
    def value_dtype(self) -> DType:
        """The dtype in which most of the work is done."""
        return (self.reduction.term if self.reduction else self.value).dtype

    @functools.cached_property
    def operations(self) -> float:
        """About how many instructions one point, or one term of its reduction, takes."""
        formulas = parts([self.reduction.term]) if self.reduction else self.formulas
        count = sum(_INSTRUCTIONS.get(f.op, 1) if isinstance(f, Apply) else 0.5 for f in formulas)
        return 1 + count / usual(*self.unrolled)

    @functools.cached_property
    def long_chains(self) -> int:
        """How many long chains of instructions, such as that of `exp`, each result ends in."""
        ops = (formula.op for formula in parts([self.value]) if isinstance(formula, Apply))
        return 0 if self.unrolled else sum(op in ACCURATE_MATH - {Op.SQRTF} for op in ops)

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
            case Reduction(Op.ADD, _, Apply(Op.MUL, (left, right))):
                left, right = _stored(left), _stored(right)
                if isinstance(left, Element) and isinstance(right, Element):
                    return left, right
        return None

    def rewritten(
        self,
        values: Mapping[Symbol, Size],
        leaf: Callable[[Element | Total], Formula] = lambda leaf: leaf,
    ) -> Kernel:
        """Rewrite every formula. Each axis gives way to the new counters in its value."""
        rewrite = Rewriter(values, leaf)

        def renamed(axes: Axes) -> Axes:
            groups = (sorted(dims.symbols_of(values.get(a, a.expr))) for a in axes)
            symbols = (symbol for group in groups for symbol in group if symbol.last is not None)
            return tuple(dict.fromkeys(symbols))

        target, reduction = rewrite(self.target), self.reduction
        assert isinstance(target, Element)
        lanes = renamed((self.lanes,) if self.lanes else ())
        return replace(
            self,
            axes=renamed(self.axes),
            target=target,
            value=rewrite(self.value),
            reduction=reduction
            and replace(reduction.mapped(rewrite), axes=renamed(reduction.axes)),
            bindings=tuple((symbol, rewrite(position)) for symbol, position in self.bindings),
            lanes=lanes[-1] if lanes else None,
        )

    def shifted(self, along: Symbol, start: Size) -> Kernel:
        """With an axis that counts from `start`, which may hold the counters of outer loops."""
        moved = self.rewritten({along: start + along.expr})
        reduction = moved.reduction and replace(moved.reduction, axes=self.reduction_axes)
        return replace(moved, axes=self.axes, reduction=reduction, lanes=self.lanes)

    def value_at(self, index: Sequence[Size]) -> Formula:
        """What it stores at that index. Each position of its target must be an axis, or 0."""
        axes = map(dims.as_symbol, self.target.index)
        return Rewriter({a: at for a, at in zip(axes, index, strict=True) if a})(self.value)

    def with_elements(self, new: Callable[[Element], Formula]) -> Kernel:
        """Replace each element that is read or written."""
        return self.rewritten({}, lambda leaf: leaf if isinstance(leaf, Total) else new(leaf))


def _stored(formula: Formula) -> Formula:
    """What is in memory, if `formula` only widens it from half precision."""
    match formula:
        case Apply(Op.CAST, (Element(Buffer(dtype=DType.BF16 | DType.F16)) as element,)):
            return element
    return formula


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """Runs its kernels once for each value of `counter`; outside a band each uses every thread."""

    counter: Symbol
    body: tuple[Item, ...]
    is_parallel: bool = False  # No step waits for another, and `form_tasks` will make it a band.


@dataclass(frozen=True, slots=True, eq=False)
class Nest:
    """A hand-written loop, or a scatter, which becomes one routine with all that it holds."""

    counter: Symbol
    count: Constant | Index | Element  # a scalar
    axis: str | None  # that of a hand-written loop
    body: tuple[Item, ...]

    @property
    def parallel(self) -> bool:
        return self.axis in ("thread", "global", "device")


@dataclass(frozen=True, slots=True, eq=False)
class Band:
    """Kernels that run back to back on one slice of their data for each point of `counters`."""

    counters: Axes
    body: tuple[Item, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    """The part of a band that runs if `position` lies in the range of `counter`."""

    counter: Symbol
    position: Size
    body: tuple[Item, ...]


Item: TypeAlias = Kernel | Scan | Nest | Band | Case


@dataclass(frozen=True, slots=True)
class KernelProgram:
    """Items in running order. A kernel that fills a constant runs only once, at load."""

    items: tuple[Item, ...]
    sizes: Axes  # the symbols that each call supplies
    weights: tuple[Buffer, ...]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    checks: tuple[Check, ...]
    layouts: Layouts = field(default_factory=dict)  # empty until `choose_layouts`

    def map(
        self, rewrite: Callable[[Kernel], Iterable[Kernel]], nests: bool = True
    ) -> KernelProgram:
        """Replace each kernel with any number of others; in hand-written loops only if `nests`.

        Those that fill a constant move out of the loops around them.
        """

        def block(items: Iterable[Item]) -> Iterator[Item]:
            for item in items:
                if isinstance(item, Kernel):
                    yield from rewrite(item)
                elif nests or not isinstance(item, Nest):
                    body = list(block(item.body))
                    yield from filter(fills_constant, body)
                    yield replace(item, body=tuple(filterfalse(fills_constant, body)))
                else:
                    yield item

        return replace(self, items=tuple(block(self.items)))


def fills_constant(item: Item) -> bool:
    return isinstance(item, Kernel) and item.target.buffer.role is Role.CONSTANT


def kernels_in(items: Iterable[Item]) -> Iterator[Kernel]:
    for item in items:
        yield from (item,) if isinstance(item, Kernel) else kernels_in(item.body)


def over_repeats(item: Scan | Nest | Band | Case, cost: Size) -> Size:
    """What all runs of an item's body cost. A band's cases count its last axis between them."""
    counters = item.counters[:-1] if isinstance(item, Band) else (item.counter,)
    # A cost that grows with a counter is at its mean in the middle.
    middles = {counter: (extent(counter) - 1) // 2 for counter in counters}
    return volume(counters) * dims.substitute(cost, middles)


def buffers_in(item: Item) -> list[Buffer]:
    """The buffers that an item touches, in order of first mention."""
    if isinstance(item, Kernel):
        return list(item.buffers)
    count = item.count if isinstance(item, Nest) else None
    found = [count.buffer] if isinstance(count, Element) else []
    found += [buffer for inner in item.body for buffer in buffers_in(inner)]
    return list(dict.fromkeys(found))
