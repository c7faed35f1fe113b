"""The one generator for sums of products: matmuls, convolutions, and whatever else has that form.

    for each batch, strip of columns and chunk of rows:      tasks
        for each block of the depth:                         the strip's block stays in cache
            for each tile of rows in the chunk:              the chunk stays in L2
                for each step of the block:                  the tile stays in registers
                    tile += broadcast(rows) * vectors(panel)
        finish and store each tile

Rows are read where they lie, one scalar at a time, so any view serves and nothing like im2col is
built. Each sum is taken in order whatever the blocks and tasks are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from shapewright import dims
from shapewright.compiler.kernels.kernel import Kernel, Tiling, extent, volume
from shapewright.compiler.kernels.movement import unflatten
from shapewright.compiler.layout.tiling import exclusive_axes
from shapewright.compiler.loops.builder import lane
from shapewright.compiler.loops.statements import Value
from shapewright.compiler.schedules.context import Context, Point
from shapewright.compiler.schedules.nests import (
    identity,
    points,
    ragged,
    ragged_box,
    share,
    shared_loops,
    tile_counts,
    unrolling,
    vectors,
    wanted_tasks,
)
from shapewright.dims import Size
from shapewright.ir.nodes import Op
from shapewright.runtime.target import CACHE_LINE

# The shares of L2 for a chunk's rows and for a block of the panel. The next block needs room too.
_ROWS_SHARE = 0.35
_PANEL_SHARE = 0.25
_MAX_PARTIAL_BYTES = 96 * 1024  # on the stack
_UNROLLED_MULTIPLY_ADDS = 48

Tile = list[list[Value]]


def contract(context: Context, kernel: Kernel, tiling: Tiling) -> None:
    _Generator(context.with_bindings(kernel), kernel, tiling).emit()


class _Generator:
    def __init__(self, context: Context, kernel: Kernel, tiling: Tiling) -> None:
        assert kernel.factors
        self._context, self._builder = context, context.builder
        self._kernel, self._tiling = kernel, tiling
        self._rows, self._panel = kernel.factors
        self._lanes = context.options.lanes(self._panel.dtype)
        self._width = tiling.vectors * self._lanes
        self._height = math.prod(tiling.rows.values())
        row_axes = exclusive_axes(kernel, self._rows, self._panel)
        self._row_axes = tuple(sorted(row_axes, key=self._row_stride, reverse=True))
        self._batch = tuple(a for a in kernel.axes if a not in (*row_axes, tiling.columns))
        self._tile_counts = tile_counts(self._row_axes, tiling.rows)
        self._tiles = math.prod(self._tile_counts)
        self._strips = dims.ceil_div(extent(tiling.columns), self._width)

        depth, itemsize = kernel.reduction_axes, self._panel.dtype.itemsize
        l2_bytes = context.options.target.l2_bytes
        budget = _UNROLLED_MULTIPLY_ADDS // (self._height * tiling.vectors)
        self._unrolled = unrolling(depth, extent(depth[-1]) if extent(depth[-1]) <= 7 else budget)
        self._depth_counts = tile_counts(depth, self._unrolled)
        self._strip_bytes = volume(depth) * self._width * itemsize
        blocks = math.ceil(self._strip_bytes / (l2_bytes * _PANEL_SHARE)) if self._tiles > 1 else 1
        self._block_counts = _cut(self._depth_counts, blocks)
        self._blocks = math.prod(self._block_counts)

        row_bytes = (
            min(
                volume(depth) * volume(row_axes),
                context.arrays[self._rows.buffer].size
                / volume(set(self._batch) & self._rows.symbols),
            )
            * itemsize
        )
        chunks = math.ceil(row_bytes / (l2_bytes * _ROWS_SHARE)) if self._strips > 1 else 1
        if self._blocks > 1:
            partial_bytes = self._tiles * self._height * self._width * itemsize
            chunks = max(chunks, math.ceil(partial_bytes / _MAX_PARTIAL_BYTES))
        # Strips go outermost if the rows all stay in cache: each thread then has its own weights.
        self._strips_first = chunks == 1 and self._strip_bytes * self._strips > row_bytes
        vector_steps = volume(depth) * self._strips * tiling.vectors * volume(self._batch)
        self._tasks = wanted_tasks(vector_steps * (volume(row_axes) + 4), context.options)
        units = volume(self._batch) * self._strips
        if units < self._tasks and not (
            self._strips_first and units % context.options.threads == 0
        ):
            chunks = max(chunks, dims.ceil_div(self._tasks, units))
        self._chunks = min(chunks, self._tiles)
        self._chunk_tiles = dims.ceil_div(self._tiles, self._chunks)

    def emit(self) -> None:
        inner = [self._strips, self._chunks][:: 1 if self._strips_first else -1]
        counts = [*map(extent, self._batch), *inner]
        with shared_loops(self._builder, counts, self._tasks) as (*batch, first, second):
            strip, chunk = (first, second) if self._strips_first else (second, first)
            self._context = self._context.inside(dict(zip(self._batch, batch, strict=True)))
            length = extent(self._tiling.columns)
            for start, count in ragged(self._builder, strip, length, self._width):
                (self._whole_depth if self._blocks == 1 else self._in_blocks)(chunk, start, count)

    def _whole_depth(self, chunk: Size, start: Size, count: int) -> None:
        for number, rows in self._each_tile(chunk):
            block = [0] * len(self._depth_counts)
            tile = self._accumulate(rows, start, count, block, number, self._zero)
            self._finish(rows, start, count, tile)

    def _in_blocks(self, chunk: Size, start: Size, count: int) -> None:
        """Between blocks, the chunk's sums wait in scratch memory."""
        builder, dtype = self._builder, self._panel.dtype
        partial = builder.private(dtype, self._chunk_tiles * self._height * self._width)

        def places(number: Size) -> Callable[[int, int, int], Size]:
            return lambda row, vector, lanes: (
                (number * self._height + row) * self._width + vector * self._lanes + lane(lanes)
            )

        with builder.loop(partial.size // self._lanes) as index:
            zeros = self._zero(0, 0, self._lanes)
            builder.store(partial, index * self._lanes + lane(self._lanes), zeros)
        with shared_loops(builder, self._block_counts, 1) as block:
            for number, rows in self._each_tile(chunk):
                place = places(number)
                tile = self._accumulate(
                    rows,
                    start,
                    count,
                    block,
                    number,
                    lambda *at, place=place: builder.load(partial, place(*at)),
                )
                for row, values in enumerate(tile):
                    for vector, value in enumerate(values):
                        builder.store(partial, place(row, vector, value.lanes), value)
        for number, rows in self._each_tile(chunk):
            place, widths = places(number), self._widths(count)
            tile = [
                [builder.load(partial, place(row, *each)) for each in enumerate(widths)]
                for row in range(len(rows))
            ]
            self._finish(rows, start, count, tile)

    def _each_tile(self, chunk: Size) -> Iterator[tuple[Size, Sequence[Point]]]:
        """The number of a tile within its chunk, and its rows."""
        first, stop = share(chunk, self._chunks, self._tiles)
        with self._builder.loop(self._tiles, first, stop) as tile:
            number = dims.clamp(tile - first, 0, self._chunk_tiles - 1)
            tiles = dict(zip(self._row_axes, unflatten(tile, self._tile_counts), strict=True))
            for box in ragged_box(self._builder, tiles, self._tiling.rows):
                yield number, points(box)

    def _accumulate(
        self,
        rows: Sequence[Point],
        start: Size,
        count: int,
        block: Sequence[Size],
        number: Size,
        initial: Callable[[int, int, int], Value],
    ) -> Tile:
        context, builder, columns = self._context, self._builder, self._tiling.columns
        widths, depth = self._widths(count), self._kernel.reduction_axes
        sums = [
            [builder.variable(initial(row, *each)) for each in enumerate(widths)]
            for row in range(len(rows))
        ]
        with ExitStack() as stack:
            tiles = {
                axis: stack.enter_context(builder.loop(total, *share(part, parts, total)))
                if parts < total
                else part
                for axis, total, part, parts in zip(
                    depth, self._depth_counts, block, self._block_counts, strict=True
                )
            }
            for box in ragged_box(builder, tiles, self._unrolled):
                for step in points(box):
                    self._prefetch({**step, columns: start}, number)
                    panel = [
                        context.evaluate(self._panel, {**step, columns: index})
                        for index in vectors(start, sum(widths), self._lanes)
                    ]
                    for row, variables in zip(rows, sums, strict=True):
                        scalar = context.evaluate(self._rows, {**step, **row})
                        for vector, total in zip(panel, variables, strict=True):
                            value = context.multiply_add(scalar, vector, builder.read(total))
                            builder.assign(total, value)
        return [[builder.read(total) for total in variables] for variables in sums]

    def _prefetch(self, step: Point, number: Size) -> None:
        """Fetch the next block while this one is in use, each tile taking its share."""
        array = self._context.arrays[self._panel.buffer]
        if not self._tiling.packed or self._strips * self._blocks * volume(self._batch) == 1:
            return
        if array.size * array.dtype.itemsize < self._context.options.target.l1_bytes:
            return
        line = CACHE_LINE // array.dtype.itemsize
        lines = dims.ceil_div(self._width, line)
        each = dims.ceil_div(lines, self._tiles // self._chunks)
        ahead = self._strip_bytes // self._blocks // array.dtype.itemsize
        if self._tiles > 1:
            for extra in range(each):
                place = dims.clamp(number * each + extra, 0, lines - 1) * line
                self._builder.prefetch(
                    array, self._context.offset(self._panel, step) + ahead + place
                )

    def _finish(self, rows: Sequence[Point], start: Size, count: int, tile: Tile) -> None:
        indices = vectors(start, count, self._lanes)
        for row, totals in zip(rows, tile, strict=True):
            results: list[tuple[Point, Value | None]] = []
            for number, (index, total) in enumerate(zip(indices, totals, strict=True)):
                used = range(min(self._lanes, count - number * self._lanes))
                point = {**row, self._tiling.columns: index}
                results.append((point, self._builder.shuffle([total], used)))
            self._context.finish(self._kernel, results)

    def _widths(self, count: int) -> list[int]:
        """The lanes of each vector of a tile. A packed panel's last vector is filled with zeros."""
        whole = self._lanes if self._tiling.packed else 0
        return [max(whole, min(self._lanes, count - done)) for done in range(0, count, self._lanes)]

    def _zero(self, _row: int, _vector: int, lanes: int) -> Value:
        dtype = self._panel.dtype
        return self._builder.const(identity(Op.ADD, dtype), dtype, lanes)

    def _row_stride(self, axis: dims.Symbol) -> int:
        return abs(dims.coefficient(self._rows.index[0], axis) or 0)


def _cut(counts: Sequence[int], blocks: int) -> list[int]:
    """Into how many parts to cut each of a nest's loops, outermost first, for that many blocks."""
    parts = []
    for count in counts:
        parts.append(min(count, blocks))
        blocks = dims.ceil_div(blocks, parts[-1])
    return parts
