"""What a contraction asks the caches for while a tile's sums are being made."""

from __future__ import annotations

import math
from collections.abc import Sequence

from shapewright import dims
from shapewright.compiler.kernels.formulas import Element, parts
from shapewright.compiler.kernels.kernel import Kernel, usual
from shapewright.compiler.layout.strides import flat_stride
from shapewright.compiler.loops.statements import Array
from shapewright.compiler.schedules.blocking import Blocking, Strip, Tile
from shapewright.compiler.schedules.context import Context, Point
from shapewright.compiler.schedules.nests import tile_counts
from shapewright.dims import Size
from shapewright.runtime.memory import PAGE_BYTES
from shapewright.runtime.target import CACHE_LINE


def prefetch_panel(
    context: Context,
    kernel: Kernel,
    plan: Blocking,
    tile: Tile,
    strip: Strip,
    steps: Sequence[tuple[Size, Size]],
) -> None:
    """Fetch the panel's next block at an even pace, over all the tiles that use this one.

    Where one tile is typical, each streams what it will soon read itself. `steps` holds the
    first and the current iteration of each of the depth's loops.
    """
    assert kernel.factors and kernel.strips and kernel.lanes
    panel, depth, options = kernel.factors[1], kernel.reduction_axes, context.options
    array = context.arrays[panel.buffer]
    # What a loop or a small network finds in L2 each time is quickest read in order.
    is_reused = plan.tiles == 1 or context.is_in_a_scan
    is_near = is_reused and _bytes(array) < options.target.l2_bytes * options.threads
    streams = 1 if is_near else options.tuning.streams
    least = options.target.l2_bytes if plan.tiles == 1 else options.target.l1_bytes
    # One stream through wide strips, as a matrix times a vector has, goes best unaided.
    if _bytes(array) < least or not (plan.row_axes or streams > 1):
        return
    counts = [dims.typical(count) for count in tile_counts(depth, plan.unrolled)]
    done = sum((now - first) * math.prod(counts[n + 1 :]) for n, (first, now) in enumerate(steps))
    iterations = max(1, math.prod(counts) // math.prod(plan.blocks))
    start = {a: i * plan.unrolled.get(a, [1])[0] for a, (i, _) in zip(depth, steps, strict=True)}
    block = context.offset(panel, {**start, kernel.lanes: strip.start})
    has_next = kernel.strips.packed and dims.typical(array.size) > plan.block_elements
    if dims.typical(plan.tiles) == 1:
        if has_next or [flat_stride(panel, along) for along in depth] == [plan.width]:
            pace = dims.ceil_div(plan.block_elements, iterations)
            stream(context, array, block + done * pace, pace, streams)
    elif has_next:
        tiles = max(1, dims.typical(plan.tiles) // dims.typical(plan.chunks))
        pace = dims.ceil_div(plan.block_elements, iterations * tiles)
        # A call may bring more tiles than is typical. They must not run on through the panel.
        turn = dims.clamp(tile.number, 0, tiles)
        following = block + plan.block_elements
        _fetch_to_l2(context, array, following + (turn * iterations + done) * pace, pace)


def stream(context: Context, array: Array, offset: Size, count: int, streams: int) -> None:
    """While `count` elements are read at `offset`, fetch as many from the next few pages.

    A core's own prefetcher keeps only a few lines of any page in flight. So each page is fetched
    slowly, beside `streams - 1` others that are further on or behind, and is whole when it is due.
    """
    tuning, itemsize = context.options.tuning, array.dtype.itemsize
    page, line = PAGE_BYTES // itemsize, CACHE_LINE // itemsize
    # Reading `streams` lines earns one more of each page. Less than that serves the pages in turns.
    at_once = math.gcd(streams, dims.ceil_div(count, line))
    skew = page - page // streams
    for extra in range(0, count, at_once * line):
        at = offset + extra + tuning.lead_bytes // itemsize
        first = at // (at_once * line) % (streams // at_once) * at_once
        nearest = at // page * page + skew + at % page // streams
        for number in range(at_once):
            context.builder.prefetch(array, nearest + (first + number) * skew, 1)


def prefetch_rows(context: Context, kernel: Kernel, tile: Tile, step: Point) -> None:
    """Fetch the tile's rows for a later step, if steps lie far apart, as in a weight's gradient."""
    assert kernel.factors
    rows, (*outer, inner) = kernel.factors[0], kernel.reduction_axes
    array, tuning = context.arrays[rows.buffer], context.options.tuning
    step_bytes = abs(flat_stride(rows, inner) or 0) * array.dtype.itemsize
    if step_bytes < tuning.far_bytes or _bytes(array) < context.options.target.l2_bytes:
        return
    along, count = inner, tuning.lead_steps
    if outer and usual(inner) <= 2 * count:  # It would mostly look past its own end.
        along, count = outer[-1], max(1, count // usual(inner))
    if slope := dims.slope(rows.index[0], along):
        # Adjacent rows lie in two lines at most.
        ends = (context.offset(rows, {**step, **tile.rows[end]}) for end in (0, -1))
        for offset in dict.fromkeys(ends):
            context.builder.prefetch(array, offset + slope * count, 1)


def prefetch_results(context: Context, kernel: Kernel, tile: Tile, strip: Strip) -> None:
    """Fetch what the sums will be added to and stored in, unless it is likely to be in L2."""
    assert kernel.lanes
    for element in (e for e in parts([kernel.target, kernel.value]) if isinstance(e, Element)):
        array = context.arrays[element.buffer]
        if (
            _bytes(array) > context.options.target.l2_bytes / 2
            and flat_stride(element, kernel.lanes) == 1
            and not element.symbols.isdisjoint(tile.rows[0])
            and all(s.last is None for s in element.symbols - {*kernel.axes, *context.outer})
        ):
            for row in tile.rows:
                offset = context.offset(element, {**row, kernel.lanes: strip.start})
                _fetch_to_l2(context, array, offset, strip.columns)


def _fetch_to_l2(context: Context, array: Array, offset: Size, count: int) -> None:
    for extra in range(0, count, CACHE_LINE // array.dtype.itemsize):
        context.builder.prefetch(array, offset + extra, 2)


def _bytes(array: Array) -> int:
    return dims.typical(array.size) * array.dtype.itemsize
