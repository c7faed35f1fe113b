"""The microkernel of a contraction of bytes. The generator around it is that of floats.

    for each block:                                  if the sums are scaled, else once
        for each word of the block:
            sums += dot(broadcast(rows), vectors(panel))
        tile += scaled(sums)

Where an operand's sign does not suit the instruction, its bytes are flipped, which moves each by
128. The tile then has one more row or vector, of flipped zeros, whose sums are what that added.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from shapewright.compiler.kernels.formulas import Apply, Formula, Total, depends_on, parts
from shapewright.compiler.kernels.kernel import Kernel, extent
from shapewright.compiler.loops.statements import Code, Value, Variable
from shapewright.compiler.schedules.blocking import Blocking, Strip, Tile
from shapewright.compiler.schedules.context import Context, Point
from shapewright.compiler.schedules.nests import (
    identity,
    loops,
    points,
    ragged_box,
    tile_counts,
    vectors,
)
from shapewright.compiler.schedules.prefetching import prefetch_panel
from shapewright.dims import Size
from shapewright.ir.nodes import DType, Op
from shapewright.runtime.dot_products import WORD_BYTES

_TOP_BITS = 0x80808080 - 2**32
_EACH_BYTE = 0x01010101


def sums_of_bytes(
    context: Context, kernel: Kernel, plan: Blocking, tile: Tile, strip: Strip, count: int
) -> list[list[Value]]:
    """The totals of each row of the tile, in `count` vectors."""
    return _Microkernel(context, kernel, plan, tile, strip, count).totals()


class _Microkernel:
    def __init__(
        self, context: Context, kernel: Kernel, plan: Blocking, tile: Tile, strip: Strip, count: int
    ) -> None:
        assert kernel.dot and kernel.factors and kernel.lanes
        self._context, self._builder, self._kernel = context, context.builder, kernel
        self._plan, self._tile, self._strip = plan, tile, strip
        self._dot, (self._rows, self._panel) = kernel.dot, kernel.factors
        self._lanes = lanes = kernel.dot.instruction.lanes
        self._columns = [{kernel.lanes: at} for at in vectors(strip.start, count * lanes, lanes)]

    def totals(self) -> list[list[Value]]:
        context, builder, reduction = self._context, self._builder, self._kernel.reduction
        assert reduction
        if reduction.scaled is None:
            return self._sums({})
        scaled, start = _without_start(reduction.scaled)
        totals = self._variables(len(self._tile.rows), len(self._columns), reduction.scaled.dtype)
        with loops(builder, list(map(extent, reduction.block_axes))) as indices:
            block = dict(zip(reduction.block_axes, indices, strict=True))
            all_sums = self._sums(block, start)
            for row, sums, variables in zip(self._tile.rows, all_sums, totals, strict=True):
                for column, exact, total in zip(self._columns, sums, variables, strict=True):
                    point, so_far = {**block, **row, **column}, builder.read(total)
                    builder.assign(total, context.fold(Op.ADD, so_far, scaled, point, exact))
        return [list(map(builder.read, row)) for row in totals]

    def _sums(self, block: Point, start: Formula | None = None) -> list[list[Value]]:
        builder, plan, dot = self._builder, self._plan, self._dot
        depth = self._kernel.reduction_axes
        within = tuple(each for each in depth if each not in block)
        sums = self._variables(
            len(self._tile.rows) + dot.flips_rows, len(self._columns) + dot.flips_panel, DType.I32
        )
        if start:  # The extra row and vector, of flipped zeros, still start from nothing.
            for row, variables in zip(self._tile.rows, sums, strict=False):
                for column, total in zip(self._columns, variables, strict=False):
                    builder.assign(total, self._context.evaluate(start, {**block, **row, **column}))
        with loops(builder, tile_counts(within, plan.unrolled)) as indices:
            tiles = dict(zip(within, indices, strict=True))
            progress: list[tuple[Size, Size]] = [(0, {**block, **tiles}[each]) for each in depth]
            prefetch_panel(self._context, self._kernel, plan, self._tile, self._strip, progress)
            for box in ragged_box(builder, tiles, plan.unrolled):
                for step in points({a: box[a] for a in box if a in self._kernel.step_axes}):
                    self._step({**block, **step}, sums)
        values = [list(map(builder.read, row)) for row in sums]
        if dot.flips_rows:
            *values, added = values
            values = [list(map(self._less, row, added)) for row in values]
        if dot.flips_panel:
            values = [[self._less(each, row[-1]) for each in row[:-1]] for row in values]
        return values

    def _step(self, step: Point, sums: Sequence[Sequence[Variable]]) -> None:
        context, builder, dot = self._context, self._builder, self._dot
        array = context.arrays[self._rows.buffer]
        for part in range(dot.group // WORD_BYTES):
            panel = [self._codes({**step, **column}, part) for column in self._columns]
            if dot.flips_panel:
                panel = [*map(self._flipped, panel), self._flipped_zeros()]
            for number, variables in enumerate(sums):
                if number < len(self._tile.rows):
                    offset = context.offset(self._rows, {**step, **self._tile.rows[number]})
                    word = builder.load_word(array, offset + part * WORD_BYTES)
                    row = builder.broadcast(word, self._lanes)
                    row = self._flipped(row) if dot.flips_rows else row
                else:
                    row = self._flipped_zeros()
                for vector, total in zip(panel, variables, strict=True):
                    left, right = (vector, row) if dot.is_swapped else (row, vector)
                    value = builder.dot(dot.instruction, builder.read(total), left, right)
                    builder.assign(total, value)

    def _variables(self, rows: int, count: int, dtype: DType) -> list[list[Variable]]:
        zeros = self._builder.const(identity(Op.ADD, dtype), dtype, self._lanes)
        return [[self._builder.variable(zeros) for _ in range(count)] for _ in range(rows)]

    def _codes(self, point: Point, part: int) -> Value:
        """Four codes of each column, a byte each."""
        builder, kernel, pieces = self._builder, self._kernel, []
        counters = kernel.reduction_axes[len(kernel.step_axes) :]
        for word, in_byte, in_code, bits in self._dot.fields(part):
            piece = self._context.evaluate(self._panel, {**point, **dict.fromkeys(counters, word)})
            if shift := in_code - in_byte:
                piece = builder.apply(Code.SHL if shift > 0 else Code.SHR, piece, abs(shift))
            mask = (2**bits - 1 << in_code) * _EACH_BYTE
            pieces.append(piece if bits == 8 else builder.apply(Code.AND, piece, mask))
        return functools.reduce(functools.partial(builder.apply, Code.OR), pieces)

    def _flipped(self, words: Value) -> Value:
        return self._builder.apply(Code.XOR, words, _TOP_BITS)

    def _flipped_zeros(self) -> Value:
        return self._builder.const(_TOP_BITS, DType.I32, self._lanes)

    def _less(self, value: Value, other: Value) -> Value:
        return self._builder.apply(Code.SUB, value, other)


def _without_start(scaled: Formula) -> tuple[Formula, Formula | None]:
    """Takes out what is added to a block's sum, since starting the sum from it costs nothing."""
    users = (each for each in parts([scaled]) if isinstance(each, Apply))
    match [each for each in users if any(isinstance(x, Total) for x in each.operands)]:
        case [Apply(Op.ADD, (Total() as total, start) | (start, Total() as total)) as added] if (
            None not in depends_on(start)
        ):

            def rewritten(each: Formula) -> Formula:
                if each is added:
                    return total
                if not isinstance(each, Apply):
                    return each
                return Apply(each.op, tuple(map(rewritten, each.operands)), each.dtype)

            return rewritten(scaled), start
    return scaled, None
