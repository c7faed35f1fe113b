"""The schedule for every kernel but contractions: loops in memory order, one axis in vectors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from shapewright import dims
from shapewright.compiler.kernels.formulas import Element, is_product, parts
from shapewright.compiler.kernels.kernel import Kernel, Reduction, extent, usual, volume
from shapewright.compiler.layout.strides import flat_stride
from shapewright.compiler.layout.vector_axis import pairing_axis, transposing_axis
from shapewright.compiler.loops.builder import lane_symbol
from shapewright.compiler.loops.statements import Value
from shapewright.compiler.options import Options
from shapewright.compiler.schedules.context import Context, Point
from shapewright.compiler.schedules.nests import (
    Span,
    identity,
    loops,
    parallel_loops,
    points,
    ragged_box,
    remainder,
    tile_counts,
    unrolling,
    vectors,
)
from shapewright.compiler.schedules.summation import Blocks, period_for
from shapewright.dims import Size, Symbol


def sweep_work(kernel: Kernel, options: Options) -> Size:
    points = volume(kernel.axes + kernel.reduction_axes)
    return points * math.ceil(kernel.operations) // options.lanes(kernel.value_dtype)


def sweep(context: Context, kernel: Kernel, parallel: bool) -> None:
    builder, options, reduction = context.builder, context.options, kernel.reduction
    context = context.with_bindings(kernel)
    lanes = options.lanes(kernel.value_dtype)
    along = kernel.lanes
    sizes = {axis: [usual(axis)] for axis in kernel.unrolled}
    across = None
    if along and along in kernel.axes:
        sizes[along] = [lanes]
        if 0 < kernel.long_chains <= options.tuning.chains // 2 and not reduction:
            sizes[along] = [lanes * (options.tuning.chains // kernel.long_chains), lanes]
        if reduction:
            chained = _axis_to_interleave(kernel, reduction, along, lanes)
            chains = (
                options.tuning.chains if chained == along else _chains(reduction, chained, options)
            )
            sizes[chained] = [sizes.get(chained, [1])[0] * chains, *sizes.get(chained, ())]
        turned = (
            transposing_axis(kernel, read, along, flat_stride, lanes) for read in kernel.reads
        )
        if across := next(filter(None, turned), None):
            if kernel.target.buffer.role.is_constant:
                lanes = min(lanes, options.tuning.square_at_load)
            sizes[along] = sizes[across] = [lanes]
        elif pair := pairing_axis(kernel, along, flat_stride):
            sizes[pair] = [2]
    axes = tuple(sorted(kernel.axes, key=lambda axis: (axis == along, axis == across)))

    work = sweep_work(kernel, options) if parallel else 0
    with parallel_loops(builder, tile_counts(axes, sizes), work, options) as tiles:
        for box in ragged_box(builder, dict(zip(axes, tiles, strict=True)), sizes):
            here = points(box, along, lanes)
            totals: Sequence[Value | None] = [None] * len(here)
            if reduction and along and along in reduction.axes:
                totals = [_fold_along_lanes(context, reduction, p, along, lanes) for p in here]
            elif reduction:
                totals = _fold_in_order(context, reduction, here)
            elif along and across:
                _load_squares(context, kernel, box, along, across, lanes)
            context.finish(kernel, list(zip(here, totals, strict=True)))


def _load_squares(
    context: Context,
    kernel: Kernel,
    box: Mapping[Symbol, Span],
    along: Symbol,
    across: Symbol,
    lanes: int,
) -> None:
    if box[along][1] == box[across][1] == lanes >= 4:
        own = {*kernel.axes, *context.outer}
        for read in kernel.reads:
            is_placed = all(each in own or each.last is None for each in read.symbols)
            if is_placed and transposing_axis(kernel, read, along, flat_stride, lanes) == across:
                offsets = [context.offset(read, point) for point in points(box, along, lanes)]
                context.builder.load_square(context.arrays[read.buffer], offsets)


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
    return others[-1] if sliding or usual(along) <= lanes else along


def _chains(reduction: Reduction, axis: Symbol, options: Options) -> int:
    """How many neighbours to fold at once. Multiply-adds need most, in tiles of even size."""
    if not is_product(reduction.term) or not isinstance(length := extent(axis), int):
        return options.tuning.chains
    return dims.ceil_div(length, dims.ceil_div(length, options.tuning.latency))


def _fold_in_order(context: Context, reduction: Reduction, here: Sequence[Point]) -> list[Value]:
    """Each lane of each point folds its own terms, first to last."""
    builder, op, axes, term = context.builder, reduction.op, reduction.axes, reduction.term
    start = identity(op, term.dtype)
    totals = [builder.variable(builder.const(start, term.dtype, _width(point))) for point in here]
    options = context.options
    budget = 0 if options.is_plain else options.tuning.unrolled_operations
    sizes = unrolling(axes, budget // (len(here) * len(parts([term]))))
    sizes = {axis: size for axis, size in sizes.items() if size == [extent(axis)]}
    if options.reassociates:
        period = period_for(
            reduction.block, volume(axes), usual(*sizes), options.tuning.whole_sum_blocks
        )
    elif period := period_for(reduction.block, volume(axes)):
        sizes = {}  # A block may end after any term.
    blocks = Blocks(builder, totals, period)
    with loops(builder, tile_counts(axes, sizes)) as tiles:
        for box in ragged_box(builder, dict(zip(axes, tiles, strict=True)), sizes):
            for taps in points(box):
                for total, point in zip(totals, here, strict=True):
                    folded = context.fold(op, builder.read(total), term, {**point, **taps})
                    builder.assign(total, folded)
            blocks.step()
    blocks.finish()
    return [builder.read(total) for total in totals]


def _fold_along_lanes(
    context: Context, reduction: Reduction, point: Point, along: Symbol, lanes: int
) -> Value:
    """Several vectors of partial results, which are folded together at the end."""
    builder, op, term, length = context.builder, reduction.op, reduction.term, extent(along)
    tuning = context.options.tuning
    stretch = min(tuning.chains, max(1, usual(along) // lanes)) * lanes
    whole, odd = length // stretch, length % lanes
    widths = [lanes] * (stretch // lanes if length // lanes != 0 else 0)
    # A remainder that only a call can tell ends in single elements, even if their count is known.
    is_known = isinstance(length - whole * stretch, int)
    widths += [odd if is_known and isinstance(odd, int) else 1] * (odd != 0)
    start = identity(op, term.dtype)
    totals = [builder.variable(builder.const(start, term.dtype, width)) for width in widths]

    others = tuple(axis for axis in reduction.axes if axis != along)
    # A remainder counts as one step, though at free sizes its terms may go in one by one.
    steps = volume(others) * dims.ceil_div(length, stretch)
    blocks = Blocks(
        builder, totals, period_for(reduction.block, steps, slack=tuning.whole_sum_blocks)
    )

    def add(taps: Point, first: Size, count: int) -> None:
        for number, index in enumerate(vectors(first, count, lanes)):
            total = totals[number if (number + 1) * lanes <= count else -1]
            at = {**point, **taps, along: index}
            builder.assign(total, context.fold(op, builder.read(total), term, at))

    with loops(builder, tile_counts(others, {})) as indices:
        taps = dict(zip(others, indices, strict=True))
        if whole != 0:
            with builder.loop(whole) as index:
                add(taps, index * stretch, stretch)
                blocks.step()
        for span in remainder(builder, whole * stretch, length, [lanes]):
            add(taps, *span)
        if others and length != whole * stretch:
            blocks.step()
    blocks.finish()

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
