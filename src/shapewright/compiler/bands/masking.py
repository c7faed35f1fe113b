"""Keeps a band's loops to what a mask allows: half of causal attention, or a sliding window.

Past some point of an axis, a masked value is a constant for every row of a slice. A reduction can
stop there if that constant leaves it unchanged, and then so can whatever only it reads. The same
holds of the start of an axis, seen from the other side.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from shapewright import dims
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Choice,
    Constant,
    Element,
    Formula,
    Role,
    depends_on,
)
from shapewright.compiler.kernels.kernel import (
    Band,
    Case,
    Item,
    Kernel,
    KernelProgram,
    axis,
    extent,
    kernels_in,
)
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import DType, Op

_UNCHANGED_BY = {Op.ADD: 0.0, Op.MAX: -math.inf}


class _Tail(NamedTuple):
    """Beyond `edge`, along some axis, every element is `value`."""

    edge: Size
    value: float


_Tails: TypeAlias = Mapping[tuple[Buffer, int], _Tail]  # by buffer and dimension
_Edges: TypeAlias = dict[Symbol, Size]
_Side: TypeAlias = Callable[[Kernel, Size, Symbol], Size | None]
"""Finds the edge beyond which a position is not negative, wherever the other axes stand."""


def skip_masked(program: KernelProgram, options: Options) -> KernelProgram:
    """Not for exact numerics, since a skipped zero no longer makes NaN of an infinite factor."""
    if not options.reassociates:
        return program

    def shortened(item: Item) -> Item:
        if isinstance(item, Band):
            return replace(item, body=tuple(map(shortened, item.body)))
        if isinstance(item, Case):
            kernels = list(kernels_in(item.body))
            starts, stops = (_edges(kernels, program.layouts, side) for side in (_start, _stop))
            # A loop starts with a whole strip, as the panels are packed.
            widths = (k.strips.vectors * options.lanes(k.value_dtype) for k in kernels if k.strips)
            unit = math.lcm(*widths)
            narrowed = (_between(*each, unit) for each in zip(kernels, starts, stops, strict=True))
            return replace(item, body=tuple(narrowed))
        return item

    return replace(program, items=tuple(map(shortened, program.items)))


def masks_by(kernel: Kernel, rows: Symbol) -> bool:
    """Whether the result ends in -inf, from a point that moves on with `rows`."""
    if not any(isinstance(f, Constant) and f.value == -math.inf for f in kernel.formulas):
        return False
    in_one_row = replace(kernel, axes=tuple(a for a in kernel.axes if a != rows))
    tails = (_tail(in_one_row, kernel.value, along, {}, _stop) for along in in_one_row.axes)
    return any(tail and rows in dims.symbols_of(tail.edge) for tail in tails)


def _edges(kernels: Sequence[Kernel], layouts: Layouts, side: _Side) -> list[_Edges]:
    """Where each kernel's axes can end, on one side."""
    targets = [kernel.target.buffer for kernel in kernels]
    own = {b for b in targets if b.role is Role.SLICE and targets.count(b) == 1}
    own -= {buffer for buffer in own if layouts[buffer].halo}
    tails: dict[tuple[Buffer, int], _Tail] = {}
    edges: list[_Edges] = [{} for _ in kernels]
    for kernel, found in zip(kernels, edges, strict=True):
        if reduction := kernel.reduction:
            for along in reduction.axes:
                tail = _tail(kernel, reduction.term, along, tails, side)
                if tail and tail.value == _UNCHANGED_BY.get(reduction.op):
                    found[along] = tail.edge
        for dimension, along in _whole_axes(kernel) if kernel.target.buffer in own else ():
            if tail := _tail(kernel, kernel.value, along, tails, side):
                tails[kernel.target.buffer, dimension] = tail

    for kernel, found in reversed(list(zip(kernels, edges, strict=True))):
        for dimension, along in _whole_axes(kernel):
            needed = {
                ends.get(position) if (position := dims.as_symbol(read.index[dimension])) else None
                for reader, ends in zip(kernels, edges, strict=True)
                for read in reader.reads
                if read.buffer is kernel.target.buffer
            }
            tail = tails.get((kernel.target.buffer, dimension))
            # A last strip of unknown width is read whole, which only a packed panel allows.
            is_exposed = kernel.strips and along == kernel.lanes and not kernel.strips.packed
            if tail and needed == {tail.edge} and not is_exposed:
                found[along] = tail.edge
    return edges


def _whole_axes(kernel: Kernel) -> list[tuple[int, Symbol]]:
    """The dimensions of the target that one axis runs through."""
    axes = enumerate(map(dims.as_symbol, kernel.target.index))
    return [(at, a) for at, a in axes if a in kernel.axes and a and not kernel.unrolled]


def _tail(
    kernel: Kernel, formula: Formula, along: Symbol, tails: _Tails, side: _Side
) -> _Tail | None:
    def tail(formula: Formula) -> _Tail | None:
        return _tail(kernel, formula, along, tails, side)

    def ending_in(value: float, operands: Sequence[Formula]) -> _Tail | None:
        return next((t for t in map(tail, operands) if t and t.value == value), None)

    match formula:
        case Element(buffer, index) if along.expr in index:
            found = tails.get((buffer, index.index(along.expr)))
            # An axis that reads only the first few elements may end before the tail begins.
            return found if found and dims.at_most(found.edge, extent(along)) else None
        case Choice(position, limit, _, Constant(value)):
            edge = side(kernel, position - limit, along)
            return None if edge is None else _Tail(edge, value)
        case Apply(Op.WHERE, (condition, _, Constant(value))):
            return (found := ending_in(0, [condition])) and found._replace(value=value)
        case Apply(Op.MUL, factors, dtype) if dtype is DType.BOOL or _is_term(kernel, formula):
            return ending_in(0, factors)
        case Apply(Op.ADD, terms):
            moving = [term for term in terms if along in depends_on(term)]
            return ending_in(-math.inf, moving) if len(moving) == 1 else None
        case Apply(Op.EXPF, power):
            return (found := ending_in(-math.inf, power)) and found._replace(value=0)
    return None


def _is_term(kernel: Kernel, formula: Formula) -> bool:
    return bool(kernel.factors and kernel.reduction and formula is kernel.reduction.term)


def _stop(kernel: Kernel, position: Size, along: Symbol) -> Size | None:
    least = _least_at_first(kernel, position, along, step=1)
    if least is None or not dims.at_most(1, -least) or dims.at_most(extent(along), -least):
        return None
    return -least if dims.at_most(-least, extent(along)) else dims.clamp(-least, 1, extent(along))


def _start(kernel: Kernel, position: Size, along: Symbol) -> Size | None:
    least = _least_at_first(kernel, position, along, step=-1)
    if least is None or dims.at_most(least, -1) or not dims.at_most(least + 2, extent(along)):
        return None
    # One that only the sizes give is that of a last, short slice: not worth its harder proof.
    is_moving = any(each.last is not None for each in dims.symbols_of(least))
    return least + 1 if is_moving else None


def _least_at_first(kernel: Kernel, position: Size, along: Symbol, step: int) -> Size | None:
    """The least `position` at the first point of an axis, along which it moves by `step`."""
    others = {*kernel.axes, *kernel.reduction_axes} - {along}
    steps = {other: dims.coefficient(position, other) for other in others}
    if dims.coefficient(position, along) != step or None in steps.values() or kernel.bindings:
        return None
    lowest = {other: extent(other) - 1 if (each or 0) < 0 else 0 for other, each in steps.items()}
    return dims.substitute(position, {**lowest, along: 0})


def _between(kernel: Kernel, starts: _Edges, stops: _Edges, unit: int) -> Kernel:
    for along in starts | stops:
        start = dims.clamp(starts.get(along, 0) // unit, 0) * unit
        shorter = axis(along.name, stops.get(along, extent(along)) - start)
        kernel = kernel.rewritten({along: shorter.expr}).shifted(shorter, start)
    return kernel
