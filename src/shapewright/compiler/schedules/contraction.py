"""The one generator for sums of products: matmuls, convolutions, and whatever else has that form.

    for each batch, strip of columns and chunk of rows:      tasks
        for each block of the depth:                         the strip's block stays in cache
            for each tile of rows in the chunk:              the chunk stays in L2
                for each step of the block:                  the tile stays in registers
                    tile += broadcast(rows) * vectors(panel)
        finish and store each tile

Rows are read where they lie, one scalar at a time, so any view serves and nothing like im2col is
built. The order of a sum never depends on how the work is shared out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from shapewright import dims
from shapewright.compiler import costs
from shapewright.compiler.kernels.formulas import Apply, Element, parts
from shapewright.compiler.kernels.kernel import Kernel, extent, volume
from shapewright.compiler.layout.strides import flat_stride
from shapewright.compiler.loops.builder import lane
from shapewright.compiler.loops.statements import Array, Value
from shapewright.compiler.schedules.blocking import block
from shapewright.compiler.schedules.context import Context, Point
from shapewright.compiler.schedules.nests import (
    consecutive,
    identity,
    loops,
    points,
    ragged,
    ragged_box,
    remainder,
    share,
    shared_loops,
    tile_counts,
    vectors,
)
from shapewright.dims import Size
from shapewright.ir.nodes import Op
from shapewright.runtime.target import CACHE_LINE

Sums = list[list[Value]]


class _Tile(NamedTuple):
    number: Size  # within its chunk
    first_row: Size  # within its chunk
    rows: Sequence[Point]


class _Strip(NamedTuple):
    number: Size
    start: Size
    columns: int  # how many are computed


def contract(context: Context, kernel: Kernel, parallel: bool) -> None:
    _Generator(context.with_bindings(kernel), kernel, parallel).emit()


class _Generator:
    def __init__(self, context: Context, kernel: Kernel, parallel: bool) -> None:
        assert kernel.factors and kernel.strips and kernel.lanes and kernel.reduction
        assert isinstance(kernel.reduction.term, Apply)
        self._context, self._builder, self._kernel = context, context.builder, kernel
        self._rows, self._panel = kernel.reduction.term.operands
        rows, self._stored_panel = kernel.factors
        self._columns, self._packed = kernel.lanes, kernel.strips.packed
        self._dtype = kernel.value_dtype
        self._lanes = context.options.lanes(self._dtype)
        row_elements = dims.typical(context.arrays[rows.buffer].size)
        self._plan = block(kernel, row_elements, parallel, context.options)

    def emit(self) -> None:
        builder, plan = self._builder, self._plan
        inner = [plan.strips, plan.chunks][:: 1 if plan.strips_first else -1]
        counts = [*map(extent, plan.batch), *inner]
        with shared_loops(builder, counts, plan.work, self._context.options) as indices:
            *batch, first, second = indices
            number, chunk = (first, second) if plan.strips_first else (second, first)
            self._context = self._context.inside(dict(zip(plan.batch, batch, strict=True)))
            tiles = share(builder, chunk, plan.chunks, plan.tiles)
            length, width = extent(self._columns), plan.width
            # A last strip of unknown width is computed whole, since it is packed with zeros.
            is_known = isinstance(length % width, int)
            for span in (
                ragged(builder, number, length, [width]) if is_known else [(number * width, width)]
            ):
                run = self._whole_depth if math.prod(plan.blocks) == 1 else self._in_blocks
                run(tiles, _Strip(number, *span))

    def _whole_depth(self, tiles: tuple[Size, Size], strip: _Strip) -> None:
        for tile in self._each_tile(*tiles):
            self._prefetch_results(tile, strip)
            sums = self._accumulate(tile, strip, [0] * len(self._plan.blocks), self._zero)
            self._finish(tile, strip, sums)

    def _in_blocks(self, tiles: tuple[Size, Size], strip: _Strip) -> None:
        """Between blocks, the chunk's sums wait in scratch memory."""
        builder, plan = self._builder, self._plan
        partial = builder.private(self._dtype, plan.chunk_tiles * plan.height * plan.width)
        used = (tiles[1] - tiles[0]) * plan.height * (plan.width // self._lanes)
        with builder.loop(partial.size // self._lanes, 0, used) as index:
            zeros = self._zero(0, 0, self._lanes)
            builder.store(partial, index * self._lanes + lane(self._lanes), zeros)

        def waiting(tile: _Tile, row: int, vector: int, lanes: int) -> Value:
            return builder.load(partial, self._place(tile.first_row + row, vector, lanes))

        with loops(builder, plan.blocks) as block:
            for tile in self._each_tile(*tiles):
                sums = self._accumulate(tile, strip, block, functools.partial(waiting, tile))
                self._put(partial, tile.first_row, sums)
        for tile in self._each_tile(*tiles):
            widths = list(enumerate(self._widths(strip)))
            rows = range(len(tile.rows))
            self._finish(
                tile, strip, [[waiting(tile, row, *each) for each in widths] for row in rows]
            )

    def _each_tile(self, first: Size, stop: Size) -> Iterator[_Tile]:
        builder, plan = self._builder, self._plan
        lengths = [extent(axis) for axis in plan.row_axes]
        sizes = [plan.height, max(1, plan.height // 2)]
        with builder.loop(plan.tiles, first, stop) as tile:
            for start, count in ragged(builder, tile, volume(plan.row_axes), sizes):
                indices = consecutive(builder, start, count, lengths)
                last = plan.chunk_tiles * plan.height - count
                yield _Tile(
                    tile - first,
                    dims.clamp(start - first * plan.height, 0, last),
                    [dict(zip(plan.row_axes, index, strict=True)) for index in indices],
                )

    def _accumulate(
        self,
        tile: _Tile,
        strip: _Strip,
        block: Sequence[Size],
        initial: Callable[[int, int, int], Value],
    ) -> Sums:
        context, builder, plan = self._context, self._builder, self._plan
        widths, depth = self._widths(strip), self._kernel.reduction_axes
        # A small tile takes turns on several sets of sums, which do not wait for each other.
        steps = math.prod(size for (size,) in plan.unrolled.values()) if context.options.fast else 1
        sets = [
            [
                [
                    builder.variable((self._zero if turn else initial)(row, *w))
                    for w in enumerate(widths)
                ]
                for row in range(len(tile.rows))
            ]
            for turn in range(
                min(steps, dims.ceil_div(costs.LATENCY, len(tile.rows) * len(widths)))
            )
        ]
        counts = tile_counts(depth, plan.unrolled)
        spans = [share(builder, *each) for each in zip(block, plan.blocks, counts, strict=True)]
        with ExitStack() as stack:
            indices = [
                part if parts == total else stack.enter_context(builder.loop(total, *span))
                for part, parts, total, span in zip(block, plan.blocks, counts, spans, strict=True)
            ]
            self._prefetch_panel(tile, strip, [start for start, _ in spans], indices)
            for box in ragged_box(builder, dict(zip(depth, indices, strict=True)), plan.unrolled):
                for turn, step in enumerate(points(box)):
                    panel = [
                        context.evaluate(self._panel, {**step, self._columns: index})
                        for index in vectors(strip.start, sum(widths), self._lanes)
                    ]
                    for row, variables in zip(tile.rows, sets[turn % len(sets)], strict=True):
                        scalar = context.evaluate(self._rows, {**step, **row})
                        for vector, total in zip(panel, variables, strict=True):
                            value = context.multiply_add(scalar, vector, builder.read(total))
                            builder.assign(total, value)
        add = functools.partial(context.combine, Op.ADD)
        return [
            [functools.reduce(add, map(builder.read, turns)) for turns in zip(*rows, strict=True)]
            for rows in zip(*sets, strict=True)
        ]

    def _prefetch_panel(
        self, tile: _Tile, strip: _Strip, first: Sequence[Size], current: Sequence[Size]
    ) -> None:
        """Fetch the panel's next block at an even pace, over all the tiles that use this one.

        `first` and `current` are iterations of the depth's loops.
        """
        plan, array = self._plan, self._context.arrays[self._stored_panel.buffer]
        size, itemsize = dims.typical(array.size), array.dtype.itemsize
        is_small = size * itemsize < self._context.options.target.l1_bytes
        if not self._packed or plan.tiles == 1 or is_small or size <= plan.block_elements:
            return
        depth = self._kernel.reduction_axes
        counts = [dims.typical(count) for count in tile_counts(depth, plan.unrolled)]
        done = sum(
            (i - f) * math.prod(counts[n + 1 :])
            for n, (i, f) in enumerate(zip(current, first, strict=True))
        )
        iterations = max(1, math.prod(counts) // math.prod(plan.blocks))
        tiles = max(1, dims.typical(plan.tiles) // dims.typical(plan.chunks))
        pace, line = dims.ceil_div(plan.block_elements, iterations * tiles), CACHE_LINE // itemsize
        start = {a: i * plan.unrolled.get(a, [1])[0] for a, i in zip(depth, first, strict=True)}
        block = self._context.offset(self._stored_panel, {**start, self._columns: strip.start})
        ahead = block + plan.block_elements + (tile.number * iterations + done) * pace
        for extra in range(0, pace, line):
            self._builder.prefetch(array, ahead + extra)

    def _prefetch_results(self, tile: _Tile, strip: _Strip) -> None:
        """Fetch what a tile will be added to and stored in, while its sums are made."""
        context, kernel = self._context, self._kernel
        for element in (e for e in parts([kernel.target, kernel.value]) if isinstance(e, Element)):
            array = context.arrays[element.buffer]
            if (
                dims.typical(array.size) * array.dtype.itemsize
                > context.options.target.l2_bytes / 2
                and flat_stride(element, self._columns) == 1
                and not element.symbols.isdisjoint(self._plan.row_axes)
                and all(s.last is None for s in element.symbols - {*kernel.axes, *context.outer})
            ):
                for row in tile.rows:
                    offset = context.offset(element, {**row, self._columns: strip.start})
                    for extra in range(0, strip.columns, CACHE_LINE // array.dtype.itemsize):
                        self._builder.prefetch(array, offset + extra)

    def _finish(self, tile: _Tile, strip: _Strip, sums: Sums) -> None:
        builder, length, width = self._builder, extent(self._columns), self._plan.width
        if isinstance(length % width, int):
            self._store(tile.rows, strip.start, strip.columns, sums)
            return
        whole = length // width
        with builder.within(strip.number, whole) as number:
            self._store(tile.rows, number * width, width, sums)
        with builder.within(strip.number - whole, 1):
            waiting = builder.private(self._dtype, len(sums) * width)
            self._put(waiting, 0, sums)
            for start, count in remainder(builder, whole * width, length, [self._lanes]):
                column = dims.clamp(start - whole * width, 0, width - count)
                places = (self._place(row, 0, count) + column for row in range(len(sums)))
                self._store(tile.rows, start, count, [[builder.load(waiting, at)] for at in places])

    def _store(self, rows: Sequence[Point], start: Size, count: int, sums: Sums) -> None:
        results: list[tuple[Point, Value | None]] = []
        for row, totals in zip(rows, sums, strict=True):
            for number, index in enumerate(vectors(start, count, self._lanes)):
                used = range(min(self._lanes, count - number * self._lanes))
                total = self._builder.shuffle([totals[number]], used)
                results.append(({**row, self._columns: index}, total))
        self._context.finish(self._kernel, results)

    def _put(self, array: Array, first_row: Size, sums: Sums) -> None:
        for row, values in enumerate(sums):
            for vector, value in enumerate(values):
                self._builder.store(array, self._place(first_row + row, vector, value.lanes), value)

    def _place(self, row: Size, vector: int, lanes: int) -> Size:
        return row * self._plan.width + vector * self._lanes + lane(lanes)

    def _widths(self, strip: _Strip) -> list[int]:
        """The lanes of each vector of a tile. A packed panel's last vector is filled with zeros."""
        least, starts = self._lanes if self._packed else 0, range(0, strip.columns, self._lanes)
        return [max(least, min(self._lanes, strip.columns - start)) for start in starts]

    def _zero(self, _row: int, _vector: int, lanes: int) -> Value:
        return self._builder.const(identity(Op.ADD, self._dtype), self._dtype, lanes)
