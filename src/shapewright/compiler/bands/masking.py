"""Ends a band's loops where a mask begins, which halves the work of causal attention.

Past some point of an axis, a masked value is a constant for every row of a slice. A reduction can
stop there if that constant leaves it unchanged, and then so can whatever only it reads.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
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
    """From `start` on, along some axis, every element is `value`."""

    start: Size
    value: float


_Tails: TypeAlias = Mapping[tuple[Buffer, int], _Tail]  # by buffer and dimension
_Stops: TypeAlias = dict[Symbol, Size]


def skip_masked(program: KernelProgram, options: Options) -> KernelProgram:
    """Not for exact numerics, since a skipped zero no longer makes NaN of an infinite factor."""

    def shortened(item: Item) -> Item:
        if isinstance(item, Band):
            return replace(item, body=tuple(map(shortened, item.body)))
        if isinstance(item, Case):
            kernels = list(kernels_in(item.body))
            return replace(
                item, body=tuple(map(_stopping, kernels, _stops(kernels, program.layouts)))
            )
        return item

    return (
        replace(program, items=tuple(map(shortened, program.items)))
        if options.reassociates
        else program
    )


def masks_by(kernel: Kernel, rows: Symbol) -> bool:
    """Whether the result ends in -inf, from a point that moves on with `rows`."""
    if not any(isinstance(f, Constant) and f.value == -math.inf for f in kernel.formulas):
        return False
    in_one_row = replace(kernel, axes=tuple(a for a in kernel.axes if a != rows))
    tails = (_tail(in_one_row, kernel.value, along, {}) for along in in_one_row.axes)
    return any(tail and rows in dims.symbols_of(tail.start) for tail in tails)


def _stops(kernels: Sequence[Kernel], layouts: Layouts) -> list[_Stops]:
    """Where each kernel's axes can end."""
    targets = [kernel.target.buffer for kernel in kernels]
    own = {b for b in targets if b.role is Role.SLICE and targets.count(b) == 1}
    own -= {buffer for buffer in own if layouts[buffer].halo}
    tails: dict[tuple[Buffer, int], _Tail] = {}
    stops: list[_Stops] = [{} for _ in kernels]
    for kernel, found in zip(kernels, stops, strict=True):
        if reduction := kernel.reduction:
            for along in reduction.axes:
                tail = _tail(kernel, reduction.term, along, tails)
                if tail and tail.value == _UNCHANGED_BY.get(reduction.op):
                    found[along] = tail.start
        for dimension, along in _whole_axes(kernel) if kernel.target.buffer in own else ():
            if tail := _tail(kernel, kernel.value, along, tails):
                tails[kernel.target.buffer, dimension] = tail

    for kernel, found in reversed(list(zip(kernels, stops, strict=True))):
        for dimension, along in _whole_axes(kernel):
            needed = {
                ends.get(position) if (position := dims.as_symbol(read.index[dimension])) else None
                for reader, ends in zip(kernels, stops, strict=True)
                for read in reader.reads
                if read.buffer is kernel.target.buffer
            }
            tail = tails.get((kernel.target.buffer, dimension))
            # A last strip of unknown width is read whole, which only a packed panel allows.
            is_exposed = kernel.strips and along == kernel.lanes and not kernel.strips.packed
            if tail and needed == {tail.start} and not is_exposed:
                found[along] = tail.start
    return stops


def _whole_axes(kernel: Kernel) -> list[tuple[int, Symbol]]:
    """The dimensions of the target that one axis runs through."""
    axes = enumerate(map(dims.as_symbol, kernel.target.index))
    return [(at, a) for at, a in axes if a in kernel.axes and a and not kernel.unrolled]


def _tail(kernel: Kernel, formula: Formula, along: Symbol, tails: _Tails) -> _Tail | None:
    def tail(formula: Formula) -> _Tail | None:
        return _tail(kernel, formula, along, tails)

    def ending_in(value: float, operands: Sequence[Formula]) -> _Tail | None:
        return next((t for t in map(tail, operands) if t and t.value == value), None)

    match formula:
        case Element(buffer, index) if along.expr in index:
            found = tails.get((buffer, index.index(along.expr)))
            # An axis that reads only the first few elements may end before the tail begins.
            return found if found and dims.at_most(found.start, extent(along)) else None
        case Choice(position, limit, _, Constant(value)):
            start = _first_beyond(kernel, position - limit, along)
            return None if start is None else _Tail(start, value)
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


def _first_beyond(kernel: Kernel, position: Size, along: Symbol) -> Size | None:
    """From where on `position` is not negative, wherever the kernel's other axes stand."""
    others = {*kernel.axes, *kernel.reduction_axes} - {along}
    steps = {other: dims.coefficient(position, other) for other in others}
    if dims.coefficient(position, along) != 1 or None in steps.values() or kernel.bindings:
        return None
    lowest = {other: extent(other) - 1 if (step or 0) < 0 else 0 for other, step in steps.items()}
    start = -dims.substitute(position, {**lowest, along: 0})
    is_inside = dims.at_most(1, start) and dims.at_most(start, extent(along))
    return start if is_inside and start != extent(along) else None


def _stopping(kernel: Kernel, stops: _Stops) -> Kernel:
    if not stops:
        return kernel
    return kernel.rewritten({along: axis(along.name, stop).expr for along, stop in stops.items()})
