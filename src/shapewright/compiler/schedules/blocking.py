"""How a contraction's work is cut up, for the registers, the caches and the threads."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapewright import dims
from shapewright.compiler.kernels.kernel import Axes, Kernel, extent, usual, volume
from shapewright.compiler.layout.strides import flat_stride, outermost_first
from shapewright.compiler.layout.tiling import exclusive_axes
from shapewright.compiler.options import Options
from shapewright.compiler.schedules.context import Point
from shapewright.compiler.schedules.nests import tile_counts, unrolling, wanted_tasks
from shapewright.compiler.schedules.summation import period_for
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import PRODUCT_BLOCK
from shapewright.runtime.dot_products import WORD_BYTES


@dataclass(frozen=True, slots=True)
class Blocking:
    batch: Axes
    row_axes: Axes  # They count the rows in row-major order, and a tile takes adjacent ones.
    height: int  # of the microkernel's tile
    width: int
    tiles: Size
    strips: Size
    chunks: Size
    chunk_tiles: int  # the most that a chunk has
    strips_first: bool
    unrolled: dict[Symbol, list[int]]
    blocks: Sequence[int]  # into how many parts each axis of the depth is cut
    block_elements: int  # of the panel
    period: int  # the steps after which a tile's sums are emptied into totals, or 0
    work: Size


class Tile(NamedTuple):
    number: Size  # within its chunk
    first_row: Size  # within its chunk
    rows: Sequence[Point]


class Strip(NamedTuple):
    number: Size
    start: Size
    columns: int  # how many are computed


def contraction_work(kernel: Kernel, options: Options) -> Size:
    """The multiply-adds, and something for fetching the panel."""
    assert kernel.factors
    rows = exclusive_axes(kernel, *kernel.factors)
    steps = volume(a for a in kernel.axes + kernel.step_axes if a not in rows)
    products = volume(rows) * dims.ceil_div(kernel.group, WORD_BYTES)
    return steps * (products + options.tuning.panel_fetch) // options.lanes(kernel.value_dtype)


def block(kernel: Kernel, row_elements: int, parallel: bool, options: Options) -> Blocking:
    """`row_elements` is the size of the array that the rows are read from."""
    assert kernel.factors and kernel.strips and kernel.lanes and kernel.reduction
    (rows, panel), columns, depth = kernel.factors, kernel.lanes, kernel.reduction_axes
    lanes, vectors = options.lanes(kernel.value_dtype), kernel.strips.vectors
    row_axes = outermost_first(exclusive_axes(kernel, rows, panel), rows, flat_stride)
    batch = tuple(a for a in kernel.axes if a not in (*row_axes, columns))
    height, width = kernel.strips.rows, vectors * lanes
    tiles, strips = dims.ceil_div(volume(row_axes), height), dims.ceil_div(extent(columns), width)
    usual_tiles, usual_strips = (max(1, dims.typical(each)) for each in (tiles, strips))

    # An exact sum's blocks may end after any term, and have nothing to do with the caches.
    is_exact = not options.reassociates
    exact_period = period_for(kernel.reduction.block, volume(depth)) if is_exact else 0
    at_once = 1 if exact_period else _steps_at_once(kernel, row_axes, height * vectors, options)
    within = tuple(a for a in kernel.step_axes if a not in kernel.reduction.block_axes)
    unrolled = unrolling(within, at_once) | {a: [usual(a)] for a in depth[len(kernel.step_axes) :]}
    l2_bytes, itemsize = options.target.l2_bytes, kernel.value_dtype.itemsize
    strip_bytes = usual(*depth) * width * panel.dtype.itemsize
    block_bytes = l2_bytes * options.tuning.panel_in_l2
    wanted = math.ceil(strip_bytes / block_bytes) if tiles != 1 and not exact_period else 1
    counts = [max(1, dims.typical(n)) for n in tile_counts(depth, unrolled)]
    blocks = _cut(counts, 1 if kernel.dot else wanted)  # A strip of bytes is small enough whole.
    period = exact_period if is_exact else _period(kernel, unrolled, math.prod(blocks), options)

    one_batch = row_elements / usual(*(set(batch) & rows.symbols))
    row_bytes = min(usual(*kernel.step_axes, *row_axes) * kernel.group, one_batch)
    row_bytes *= rows.dtype.itemsize
    tile_bytes = row_bytes / usual(*row_axes) * height
    chunk_tiles = int(l2_bytes * options.tuning.rows_in_l2 / tile_bytes) if strips != 1 else 1 << 30
    if math.prod(blocks) > 1:
        tallest = options.tuning.max_partial_bytes // (height * width * itemsize)
        # If fewer rows stay in L2 than a strip has columns, it is cheaper to fetch the rows again
        # for each strip than the panel for each chunk.
        chunk_tiles = min(chunk_tiles, tallest) if chunk_tiles * height >= width else tallest
    # A chunk must be tall enough to repay fetching the panel again.
    chunk_tiles = max(chunk_tiles, 4)
    # Strips go outermost if the rows all stay in cache: each thread then has its own weights.
    strips_first = usual_tiles <= chunk_tiles and strip_bytes * usual_strips > row_bytes

    work = contraction_work(kernel, options) if parallel else 0
    tasks, units, least = wanted_tasks(work, options), usual(*batch) * usual_strips, 1
    if units < tasks and not (strips_first and units % options.threads == 0):
        least = dims.ceil_div(tasks, units)
    chunks = dims.clamp(dims.ceil_div(tiles, chunk_tiles), least)
    if isinstance(tiles, int) and isinstance(chunks, int):
        chunks = min(chunks, tiles)
        chunk_tiles = dims.ceil_div(tiles, chunks)
    elif usual_tiles < least:  # Most tasks of a typical call would be empty.
        chunks = dims.clamp(chunks, 1, tiles)
    block_elements = usual(*depth) * width // math.prod(blocks)
    return Blocking(
        batch,
        row_axes,
        height,
        width,
        tiles,
        strips,
        chunks,
        chunk_tiles,
        strips_first,
        unrolled,
        blocks,
        block_elements,
        period,
        work,
    )


def _steps_at_once(kernel: Kernel, row_axes: Axes, sums: int, options: Options) -> int:
    assert kernel.factors
    rows, inner = kernel.factors[0], kernel.reduction_axes[-1]
    if sums > options.tuning.unrolled_multiply_adds:
        return 1  # LLVM would load the next step's panel early, and spill every sum for the room.
    # A window's rows meet the same elements again. LLVM would keep those, and spill the sums.
    tap, steps = flat_stride(rows, inner), (flat_stride(rows, each) for each in row_axes)
    most = min((abs(step // tap) for step in steps if tap and step and step % tap == 0), default=8)
    return min(
        most if sums >= options.tuning.latency else 8,
        max(2, options.tuning.unrolled_multiply_adds // sums),
        8,
    )


def _period(
    kernel: Kernel, unrolled: Mapping[Symbol, Sequence[int]], blocks: int, options: Options
) -> int:
    """Where the order is free, the blocks for the cache serve most sums as they are."""
    assert kernel.reduction
    block = kernel.reduction.block and max(kernel.reduction.block, PRODUCT_BLOCK)
    at_once = math.prod(size for (size,) in unrolled.values())
    return period_for(
        block, volume(kernel.reduction_axes) // blocks, at_once, options.tuning.whole_product_blocks
    )


def _cut(counts: Sequence[int], blocks: int) -> list[int]:
    """Into how many parts to cut each of a nest's loops, outermost first, for that many blocks."""
    parts = []
    for count in counts:
        parts.append(min(count, blocks))
        blocks = dims.ceil_div(blocks, parts[-1])
    return parts
