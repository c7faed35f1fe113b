"""Blocked summation: the sums of a long loop are emptied into float64 totals every few steps.

A float32 sum of `n` terms can be wrong by `n` roundings, and stops growing at `2**24` ones. In
blocks the error is that of one block. A loop that ends within its first block touches no memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shapewright import dims
from shapewright.compiler.loops.builder import Builder, lane
from shapewright.compiler.loops.statements import Code, Value, Variable
from shapewright.dims import Size
from shapewright.ir.nodes import DType


class Blocks:
    """Call `step` after each turn of the loop, and `finish` after it. A `period` of 0 is no blocks.

    Every sum must start as -0.0, which leaves any first term as it is.
    """

    def __init__(self, builder: Builder, sums: Sequence[Variable], period: int) -> None:
        self._builder, self._sums, self._period = builder, sums, period
        if period:
            self._lanes = max(each.lanes for each in sums)
            self._spilled = builder.private(sums[0].dtype, len(sums) * self._lanes)
            self._totals = builder.private(DType.F64, len(sums) * self._lanes)
            self._steps_left = builder.variable(builder.index(period))
            self._is_first = builder.variable(builder.const(1, DType.BOOL))

    def step(self) -> None:
        if not self._period:
            return
        builder = self._builder
        left = builder.apply(Code.SUB, builder.read(self._steps_left), 1)
        builder.assign(self._steps_left, left)
        with builder.when(builder.apply(Code.EQUAL, left, 0)):
            with builder.when(builder.read(self._is_first)), self._each_place() as at:
                builder.store(self._totals, at, builder.const(-0.0, DType.F64))
            with self._each_total() as (at, total):
                builder.store(self._totals, at, total)
            for each in self._sums:
                builder.assign(each, builder.const(-0.0, each.dtype))
            builder.assign(self._steps_left, builder.index(self._period))
            builder.assign(self._is_first, builder.const(0, DType.BOOL))

    def finish(self) -> None:
        """Leave each whole sum in its variable."""
        if not self._period:
            return
        builder = self._builder
        with builder.when(builder.apply(Code.XOR, builder.read(self._is_first), 1)):
            with self._each_total() as (at, total):
                builder.store(self._spilled, at, builder.convert(total, self._spilled.dtype))
            for number, each in enumerate(self._sums):
                at = number * self._lanes + lane(each.lanes)
                builder.assign(each, builder.load(self._spilled, at))

    @contextmanager
    def _each_total(self) -> Iterator[tuple[Size, Value]]:
        """The totals with the present block in them. Going through memory keeps the code short."""
        builder, lanes = self._builder, self._lanes
        for number, each in enumerate(self._sums):
            value = builder.shuffle([builder.read(each)], [n % each.lanes for n in range(lanes)])
            builder.store(self._spilled, number * lanes + lane(lanes), value)
        with self._each_place() as at:
            block = builder.convert(builder.load(self._spilled, at), DType.F64)
            yield at, builder.apply(Code.ADD, builder.load(self._totals, at), block)

    @contextmanager
    def _each_place(self) -> Iterator[Size]:
        with self._builder.loop(len(self._sums)) as number:
            yield number * self._lanes + lane(self._lanes)


def period_for(block: int, terms: Size, at_once: int = 1, slack: int = 1) -> int:
    """The steps in a block, if each adds `at_once` of a sum's `terms`; 0 if it needs no blocks.

    A sum of up to `slack` blocks is left whole.
    """
    return 0 if not block or dims.at_most(terms, slack * block) else max(1, block // at_once)
