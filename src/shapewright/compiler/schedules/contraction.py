"""The one generator for sums of products: matmuls, convolutions, and whatever else has that form.

    for each batch, strip of columns and chunk of rows:      tasks
        for each block of the depth:                         the strip's block stays in cache
            for each tile of rows in the chunk:              the chunk stays in L2
                for each step of the block:                  the tile stays in registers
                    tile += broadcast(rows) * vectors(panel)
        finish and store each tile

Rows are read where they lie, one scalar at a time, so any view serves and nothing like im2col is
built. The order of a sum never depends on how the work is cut up.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from shapewright import dims
from shapewright.compiler.kernels.formulas import Apply
from shapewright.compiler.kernels.kernel import Kernel, extent, usual, volume
from shapewright.compiler.loops.builder import lane
from shapewright.compiler.loops.statements import Array, Value
from shapewright.compiler.schedules.blocking import Strip, Tile, block
from shapewright.compiler.schedules.context import Context, Point
from shapewright.compiler.schedules.dot_products import sums_of_bytes
from shapewright.compiler.schedules.halves import has_pairs, in_order, load_pair
from shapewright.compiler.schedules.nests import (
    consecutive,
    even_part,
    identity,
    loops,
    parallel_loops,
    points,
    ragged,
    ragged_box,
    remainder,
    tile_counts,
    unflatten,
    vectors,
)
from shapewright.compiler.schedules.prefetching import (
    prefetch_panel,
    prefetch_results,
    prefetch_rows,
)
from shapewright.compiler.schedules.summation import Blocks
from shapewright.dims import Size
from shapewright.ir.nodes import Op

Sums = list[list[Value]]


def contract(context: Context, kernel: Kernel, parallel: bool) -> None:
    _Generator(context.with_bindings(kernel), kernel, parallel).emit()


class _Generator:
    def __init__(self, context: Context, kernel: Kernel, parallel: bool) -> None:
        assert kernel.factors and kernel.strips and kernel.lanes and kernel.reduction
        assert isinstance(kernel.reduction.term, Apply)
        self._context, self._builder, self._kernel = context, context.builder, kernel
        self._tuning = context.options.tuning
        self._rows, self._panel = kernel.reduction.term.operands
        rows = kernel.factors[0]
        self._columns, self._packed = kernel.lanes, kernel.strips.packed
        self._dtype = kernel.value_dtype
        self._lanes = context.options.lanes(self._dtype)
        row_elements = dims.typical(context.arrays[rows.buffer].size)
        self._plan = block(kernel, row_elements, parallel, context.options)

    def emit(self) -> None:
        builder, plan = self._builder, self._plan
        inner = [plan.strips, plan.chunks][:: 1 if plan.strips_first else -1]
        counts = [*map(extent, plan.batch), *inner]
        with parallel_loops(builder, counts, plan.work, self._context.options) as indices:
            *batch, first, second = indices
            number, chunk = (first, second) if plan.strips_first else (second, first)
            self._context = self._context.inside(dict(zip(plan.batch, batch, strict=True)))
            tiles = even_part(builder, chunk, plan.chunks, plan.tiles)
            length, width = extent(self._columns), plan.width
            # A last strip of unknown width is computed whole, since it is packed with zeros.
            is_known = isinstance(length % width, int)
            for span in (
                ragged(builder, number, length, [width]) if is_known else [(number * width, width)]
            ):
                run = self._whole_depth if math.prod(plan.blocks) == 1 else self._in_blocks
                run(tiles, Strip(number, *span))

    def _whole_depth(self, tiles: tuple[Size, Size], strip: Strip) -> None:
        for tile in self._each_tile(*tiles):
            prefetch_results(self._context, self._kernel, tile, strip)
            if self._kernel.dot:
                count = len(self._widths(strip))
                sums = sums_of_bytes(self._context, self._kernel, self._plan, tile, strip, count)
            else:
                sums = self._accumulate(tile, strip, [0] * len(self._plan.blocks), self._zero)
            self._finish(tile.rows, strip, sums)

    def _in_blocks(self, tiles: tuple[Size, Size], strip: Strip) -> None:
        """Between blocks, the chunk's sums wait in scratch memory."""
        builder, plan = self._builder, self._plan
        partial = builder.private(self._dtype, plan.chunk_tiles * plan.height * plan.width)
        used = (tiles[1] - tiles[0]) * plan.height * (plan.width // self._lanes)
        with builder.loop(partial.size // self._lanes, 0, used) as index:
            zeros = self._zero(0, 0, self._lanes)
            builder.store(partial, index * self._lanes + lane(self._lanes), zeros)

        def waiting(tile: Tile, row: int, vector: int, lanes: int) -> Value:
            return builder.load(partial, self._place(tile.first_row + row, vector, lanes))

        with loops(builder, plan.blocks) as block:
            for tile in self._each_tile(*tiles):
                so_far = functools.partial(waiting, tile)
                if not self._context.options.reassociates:
                    sums = self._accumulate(tile, strip, block, so_far)
                else:  # A block that starts from zero rounds far less than one that carries on.
                    sums = self._added(self._accumulate(tile, strip, block, self._zero), so_far)
                self._put(partial, tile.first_row, sums)
        self._finish_rows(partial, tiles, strip)

    def _finish_rows(self, partial: Array, tiles: tuple[Size, Size], strip: Strip) -> None:
        """Row by row: far less code than by tiles, and no slower after so deep a sum."""
        builder, plan = self._builder, self._plan
        first, lengths = tiles[0] * plan.height, [extent(axis) for axis in plan.row_axes]
        with (
            builder.loop(plan.chunk_tiles * plan.height, 0, tiles[1] * plan.height - first) as row,
            builder.within(first + row, volume(plan.row_axes)) as offset,
        ):
            point = dict(zip(plan.row_axes, unflatten(builder, offset, lengths), strict=True))
            places = (self._place(row, *each) for each in enumerate(self._widths(strip)))
            self._finish([point], strip, [[builder.load(partial, at) for at in places]])

    def _added(self, sums: Sums, other: Callable[[int, int, int], Value]) -> Sums:
        add = functools.partial(self._context.combine, Op.ADD)
        return [
            [add(other(row, vector, value.lanes), value) for vector, value in enumerate(values)]
            for row, values in enumerate(sums)
        ]

    def _each_tile(self, first: Size, stop: Size) -> Iterator[Tile]:
        builder, plan = self._builder, self._plan
        lengths = [extent(axis) for axis in plan.row_axes]
        sizes = [plan.height, max(1, plan.height // 2)]
        if usual(*plan.row_axes) >= self._tuning.many_rows:
            del sizes[1]
        with builder.loop(plan.tiles, first, stop) as tile:
            for start, count in ragged(builder, tile, volume(plan.row_axes), sizes):
                indices = consecutive(builder, start, count, lengths)
                last = plan.chunk_tiles * plan.height - count
                yield Tile(
                    tile - first,
                    dims.clamp(start - first * plan.height, 0, last),
                    [dict(zip(plan.row_axes, index, strict=True)) for index in indices],
                )

    def _accumulate(
        self,
        tile: Tile,
        strip: Strip,
        block: Sequence[Size],
        initial: Callable[[int, int, int], Value],
    ) -> Sums:
        context, builder, plan = self._context, self._builder, self._plan
        widths, depth = self._widths(strip), self._kernel.reduction_axes
        # A small tile takes turns on several sets of sums, which do not wait for each other.
        steps = (
            math.prod(size for (size,) in plan.unrolled.values())
            if context.options.reassociates
            else 1
        )
        sets = [
            [
                [
                    builder.variable((self._zero if turn else initial)(row, *w))
                    for w in enumerate(widths)
                ]
                for row in range(len(tile.rows))
            ]
            for turn in range(
                min(steps, dims.ceil_div(self._tuning.latency, len(tile.rows) * len(widths)))
            )
        ]
        every = [total for rows in sets for row in rows for total in row]
        summation = Blocks(builder, every, plan.period)
        counts = tile_counts(depth, plan.unrolled)
        spans = [even_part(builder, *each) for each in zip(block, plan.blocks, counts, strict=True)]
        with ExitStack() as stack:
            indices = [
                part if parts == total else stack.enter_context(builder.loop(total, *span))
                for part, parts, total, span in zip(block, plan.blocks, counts, spans, strict=True)
            ]
            progress = [(start, now) for (start, _), now in zip(spans, indices, strict=True)]
            prefetch_panel(context, self._kernel, plan, tile, strip, progress)
            for box in ragged_box(builder, dict(zip(depth, indices, strict=True)), plan.unrolled):
                for turn, step in enumerate(points(box)):
                    prefetch_rows(context, self._kernel, tile, step)
                    panel = self._panel_at(step, strip, widths)
                    for row, variables in zip(tile.rows, sets[turn % len(sets)], strict=True):
                        scalar = context.evaluate(self._rows, {**step, **row})
                        for vector, total in zip(panel, variables, strict=True):
                            value = context.multiply_add(scalar, vector, builder.read(total))
                            builder.assign(total, value)
                summation.step()
        summation.finish()
        add = functools.partial(context.combine, Op.ADD)
        return [
            [functools.reduce(add, map(builder.read, turns)) for turns in zip(*rows, strict=True)]
            for rows in zip(*sets, strict=True)
        ]

    def _panel_at(self, step: Point, strip: Strip, widths: Sequence[int]) -> list[Value]:
        assert self._kernel.factors
        context, stored, lanes = self._context, self._kernel.factors[1], self._lanes
        values: list[Value] = []
        for pair in range(len(widths) // 2 if has_pairs(self._kernel) else 0):
            offset = context.offset(stored, {**step, self._columns: strip.start + 2 * pair * lanes})
            values += load_pair(self._builder, context.arrays[stored.buffer], offset, lanes)
        rest = vectors(strip.start, sum(widths), lanes)[len(values) :]
        return values + [context.evaluate(self._panel, {**step, self._columns: at}) for at in rest]

    def _finish(self, rows: Sequence[Point], strip: Strip, sums: Sums) -> None:
        builder, length, width = self._builder, extent(self._columns), self._plan.width
        if has_pairs(self._kernel):
            sums = [in_order(builder, row) for row in sums]
        if isinstance(length % width, int):
            self._store(rows, strip.start, strip.columns, sums)
            return
        whole = length // width
        with builder.within(strip.number, whole) as number:
            self._store(rows, number * width, width, sums)
        with builder.within(strip.number - whole, 1):
            waiting = builder.private(sums[0][0].dtype, len(sums) * width)
            self._put(waiting, 0, sums)
            for start, count in remainder(builder, whole * width, length, [self._lanes]):
                column = dims.clamp(start - whole * width, 0, width - count)
                places = (self._place(row, 0, count) + column for row in range(len(sums)))
                self._store(rows, start, count, [[builder.load(waiting, at)] for at in places])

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

    def _widths(self, strip: Strip) -> list[int]:
        """The lanes of each vector of a tile. A packed panel's last vector is filled with zeros."""
        least, starts = self._lanes if self._packed else 0, range(0, strip.columns, self._lanes)
        return [max(least, min(self._lanes, strip.columns - start)) for start in starts]

    def _zero(self, _row: int, _vector: int, lanes: int) -> Value:
        return self._builder.const(identity(Op.ADD, self._dtype), self._dtype, lanes)
