"""The schedule for every kernel but contractions: loops in memory order, one axis in vectors."""

from __future__ import annotations

from collections.abc import Sequence

from shapewright import dims
from shapewright.compiler.kernels.formulas import Element, parts
from shapewright.compiler.kernels.kernel import Kernel, Reduction, extent, volume
from shapewright.compiler.layout.assign import flat_stride
from shapewright.compiler.layout.vector_axis import choose_vector_axis, vector_lanes
from shapewright.compiler.loops.builder import lane_symbol
from shapewright.compiler.loops.statements import Value
from shapewright.compiler.schedules.context import Context, Point
from shapewright.compiler.schedules.nests import (
    identity,
    points,
    ragged_box,
    shared_loops,
    tile_counts,
    unrolling,
    vectors,
    wanted_tasks,
)
from shapewright.dims import Symbol

# Independent folds in flight, to hide the latency of each.
_CHAINS = 4
# Operations that a fold's loop body may be unrolled to.
_UNROLLED_OPERATIONS = 240


def sweep(context: Context, kernel: Kernel, parallel: bool) -> None:
    builder, reduction = context.builder, kernel.reduction
    context = context.with_bindings(kernel)
    lanes = vector_lanes(kernel, context.options)
    along = choose_vector_axis(kernel, flat_stride, context.options) if lanes > 1 else None
    sizes = {axis: extent(axis) for axis in kernel.unrolled}
    if along in kernel.axes:
        sizes[along] = lanes
        if reduction:
            chained = _axis_to_interleave(kernel, reduction, along, lanes)
            sizes[chained] = sizes.get(chained, 1) * _CHAINS
    axes = tuple(sorted(kernel.axes, key=lambda axis: axis == along))

    per_vector = len(kernel.formulas) / volume(kernel.unrolled) ** 0.5 + 2
    instructions = per_vector * volume(axes + kernel.reduction_axes) / lanes
    tasks = wanted_tasks(instructions, context.options) if parallel else 1
    with shared_loops(builder, tile_counts(axes, sizes), tasks) as tiles:
        for box in ragged_box(builder, dict(zip(axes, tiles, strict=True)), sizes):
            here = points(box, along, lanes)
            totals: Sequence[Value | None] = [None] * len(here)
            if reduction and along in reduction.axes:
                totals = [_fold_along_lanes(context, reduction, p, along, lanes) for p in here]
            elif reduction:
                totals = _fold_in_order(context, reduction, here)
            context.finish(kernel, list(zip(here, totals, strict=True)))


def _axis_to_interleave(kernel: Kernel, reduction: Reduction, along: Symbol, lanes: int) -> Symbol:
    """Neighbours along a sliding window share loads; otherwise adjacent vectors share lines."""
    others = [axis for axis in kernel.axes if axis != along and axis not in kernel.unrolled]
    reads = [part for part in parts([reduction.term]) if isinstance(part, Element)]
    if not others:
        return along
    sliding = any(
        flat_stride(read, others[-1]) in (0, flat_stride(read, tap))
        for read in reads
        for tap in reduction.axes
    )
    return others[-1] if sliding or extent(along) <= lanes else along


def _fold_in_order(context: Context, reduction: Reduction, here: Sequence[Point]) -> list[Value]:
    """Each lane of each point folds its own terms, first to last."""
    builder, (op, axes, term) = context.builder, (reduction.op, reduction.axes, reduction.term)
    start = identity(op, term.dtype)
    totals = [builder.variable(builder.const(start, term.dtype, _width(point))) for point in here]
    budget = 0 if context.options.is_plain else _UNROLLED_OPERATIONS
    sizes = unrolling(axes, budget // (len(here) * len(parts([term]))))
    if any(1 < size < extent(axis) for axis, size in sizes.items()):
        sizes = {axis: size for axis, size in sizes.items() if size == extent(axis)}
    with shared_loops(builder, tile_counts(axes, sizes), 1) as tiles:
        for box in ragged_box(builder, dict(zip(axes, tiles, strict=True)), sizes):
            for taps in points(box):
                for total, point in zip(totals, here, strict=True):
                    folded = context.fold(op, builder.read(total), term, {**point, **taps})
                    builder.assign(total, folded)
    return [builder.read(total) for total in totals]


def _fold_along_lanes(
    context: Context, reduction: Reduction, point: Point, along: Symbol, lanes: int
) -> Value:
    """Several vectors of partial results, which are folded together at the end."""
    builder, op, term = context.builder, reduction.op, reduction.term
    stretch = min(_CHAINS, max(1, extent(along) // lanes)) * lanes
    whole, rest = divmod(extent(along), stretch)
    widths = [lanes] * (min(stretch, extent(along)) // lanes) + [rest % lanes] * bool(rest % lanes)
    start = identity(op, term.dtype)
    totals = [builder.variable(builder.const(start, term.dtype, width)) for width in widths]

    def add(taps: Point, first: dims.Size, count: int) -> None:
        for number, index in enumerate(vectors(first, count, lanes)):
            total = totals[number if (number + 1) * lanes <= count else -1]
            at = {**point, **taps, along: index}
            builder.assign(total, context.fold(op, builder.read(total), term, at))

    others = tuple(axis for axis in reduction.axes if axis != along)
    with shared_loops(builder, tile_counts(others, {}), 1) as indices:
        taps = dict(zip(others, indices, strict=True))
        if whole:
            with builder.loop(whole) as index:
                add(taps, index * stretch, stretch)
        add(taps, whole * stretch, rest)

    values = [builder.read(total) for total in totals]
    while len(values) > 1 or values[0].lanes > 1:
        values.sort(key=lambda value: value.lanes)
        last = values.pop()
        if values and values[-1].lanes == last.lanes:
            values.append(context.combine(op, values.pop(), last))
        else:
            half = 1 << (last.lanes - 1).bit_length() - 1
            values += (builder.shuffle([last], r) for r in (range(half), range(half, last.lanes)))
    return values[0]


def _width(point: Point) -> int:
    return next((lanes.high + 1 for size in point.values() if (lanes := lane_symbol(size))), 1)
