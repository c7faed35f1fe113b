"""Joins groups that are narrower than a vector, by putting zeros between their weights.

A vector's worth of columns then shares each step. Joining more would only add products of zeros.
A NaN or an infinity in one group spreads to those that it is joined with.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.formulas import (
    Buffer,
    Constant,
    Element,
    Rewriter,
    Role,
    apply,
    select,
)
from shapewright.compiler.kernels.kernel import (
    Kernel,
    KernelProgram,
    axis,
    extent,
    position_on,
    usual,
)
from shapewright.compiler.layout.tiling import exclusive_axes, is_constant
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import DType, Op


def join_narrow_groups(program: KernelProgram, options: Options) -> KernelProgram:
    if not options.numerics.mixes_neighbours:
        return program
    return program.map(lambda kernel: _rewrite(kernel, options.lanes(DType.F32)), nests=False)


def _rewrite(kernel: Kernel, lanes: int) -> Sequence[Kernel]:
    if not kernel.factors or kernel.target.buffer.role.is_constant:
        return [kernel]
    for data, weights in itertools.permutations(kernel.factors):
        columns = exclusive_axes(kernel, weights, data)
        groups = [a for a in kernel.axes if a in data.symbols & weights.symbols]
        if not (
            is_constant(kernel, weights)
            and weights.dtype is DType.F32
            and len(columns) == len(groups) == 1
        ):
            continue
        (column,), (group,) = columns, groups
        # The channels that a group sums over lie side by side, and the next group's follow them.
        channels = (
            k
            for k in kernel.reduction_axes
            for index in data.index
            if (dims.coefficient(index, k), dims.coefficient(index, group)) == (1, extent(k))
        )
        counts = (n for n in range(2, lanes // usual(column) + 1) if usual(group) % n == 0)
        channel, count = next(channels, None), max(counts, default=None)
        if channel and count:
            return _joined(kernel, data, weights, (group, column, channel), count)
    return [kernel]


def _joined(
    kernel: Kernel, data: Element, weights: Element, axes: tuple[Symbol, Symbol, Symbol], count: int
) -> list[Kernel]:
    group, column, channel = axes
    new = {
        group: axis(group.name, usual(group) // count),
        column: axis(column.name, usual(column) * count),
        channel: axis(channel.name, usual(channel) * count),
    }

    def within(old: Symbol) -> dict[Symbol, Size]:
        """The old group and position of a joined column or channel."""
        first, at = position_on(new[group]) * count, new[old].expr
        return {group: first + at // usual(old), old: at % usual(old)}

    def renamed(old: Sequence[Symbol]) -> tuple[Symbol, ...]:
        return tuple(each for each in (new.get(a, a) for a in old) if each.last != 0)

    loops = renamed([a for a in kernel.axes + kernel.reduction_axes if a in weights.symbols])
    buffer = Buffer(Role.CONSTANT, DType.F32, tuple(map(extent, loops)))
    padded, zero = Element(buffer, tuple(a.expr for a in loops)), Constant(0, DType.F32)
    apart = within(channel)[group] - within(column)[group]
    weight = Rewriter({**within(channel), **within(column)})(weights)
    value = select(apart, (-1, 0, 1), (lambda: zero, lambda: weight, lambda: zero))

    term = apply(Op.MUL, Rewriter(within(channel))(data), padded)
    finish = replace(kernel, reduction=None).rewritten(within(column))
    assert kernel.reduction
    reduction = replace(kernel.reduction, axes=renamed(kernel.reduction_axes), term=term)
    return [
        Kernel(loops, padded, value, line=kernel.line),
        replace(finish, axes=renamed(kernel.axes), reduction=reduction),
    ]
