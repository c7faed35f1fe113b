"""Reductions in the format's order, and products that are folded without ever being whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapewright.ir.arrays import Array
from shapewright.ir.interpreter.elementwise import Function
from shapewright.ir.nodes import Op

BATCH_ELEMENTS = 2**16
"""How much of a reduction's operand is computed at a time."""
WIDE_ROW = 128
"""From this many outputs on, a Python loop over rows is quicker than `accumulate`."""


def compact(array: Array) -> Array:
    """A view without the repeats that broadcasting made."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


@dataclass(frozen=True, slots=True)
class Deferred:
    """An elementwise result that is not computed yet. Its arguments all have its shape."""

    function: Function
    arguments: tuple[Array, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arguments[0].shape

    @property
    def distinct_elements(self) -> int:
        """How many elements computing it takes."""
        shapes = (compact(each).shape for each in self.arguments)
        return math.prod(map(max, zip(*shapes, strict=True)))

    def moved(self, move: Callable[[Array], Array]) -> Deferred:
        """The same function of rearranged arguments."""
        return Deferred(self.function, tuple(map(move, self.arguments)))

    def compute(self) -> Array:
        result: Array = self.function(*map(compact, self.arguments))
        return result if result.shape == self.shape else np.broadcast_to(result, self.shape)


def fold(value: Array | Deferred, op: Op, pop: int, block: int = 0) -> Array:
    """Start from the first row, and take in the others one at a time."""
    if not isinstance(value, Deferred):
        value = Deferred(lambda x: x, (value,))
    total: Any = None
    if not block:
        for rows in _batches(value, pop):
            total = _take_in(total, rows, op)
        return np.asarray(total)
    for sums in _block_sums(_batches(value, pop), block):
        total = _take_in(total, sums.astype(np.float64), op)
    return np.asarray(total).astype(sums.dtype)


def _take_in(total: Any, rows: Array, op: Op) -> Any:
    if op is Op.MAX:
        return _largest(rows if total is None else np.stack([total, _largest(rows)]))
    combine = np.add if op is Op.ADD else np.multiply
    if rows[0].size < WIDE_ROW:
        rows = rows if total is None else np.concatenate([total[None], rows])
        return combine.accumulate(rows, axis=0, dtype=rows.dtype)[-1]
    for row in rows:
        total = row.copy() if total is None else combine(total, row, out=total)
    return total


def _block_sums(batches: Iterator[Array], block: int) -> Iterator[Array]:
    """The sum of each `block` rows, several at a time. The last block may be short."""
    started: Any = None
    room = block
    for rows in batches:
        while len(rows):
            if room == block and (whole := len(rows) // block * block):
                blocks, rows = rows[:whole].reshape(-1, block, *rows.shape[1:]), rows[whole:]
                yield _take_in(None, blocks.swapaxes(0, 1), Op.ADD)
                continue
            taken, rows = rows[:room], rows[room:]
            started, room = _take_in(started, taken, Op.ADD), room - len(taken)
            if not room:
                yield started[None]
                started, room = None, block
    if started is not None:
        yield started[None]


def _batches(value: Deferred, pop: int) -> Iterator[Array]:
    """The rows in row-major order, several at a time."""
    folded, kept = value.shape[:pop], value.shape[pop:]
    split = next(
        (axis for axis in range(pop) if math.prod(value.shape[axis + 1 :]) <= BATCH_ELEMENTS),
        pop - 1,
    )
    count = max(BATCH_ELEMENTS // math.prod(value.shape[split + 1 :]), 1)
    for outer in np.ndindex(*folded[:split]):
        for start in range(0, folded[split], count):
            parts = [each[(*outer, slice(start, start + count))] for each in value.arguments]
            # NumPy runs along contiguous axes as one, which matters when the last is short.
            batch = value.function(*(np.ascontiguousarray(compact(part)) for part in parts))
            yield np.broadcast_to(batch, parts[0].shape).reshape(-1, *kept)


def _largest(rows: Array) -> Any:
    largest = rows.max(axis=0)
    if rows.dtype.kind != "f":
        return largest
    has_positive_zero = ((rows == 0) & ~np.signbit(rows)).any(axis=0)
    return np.where((largest == 0) & has_positive_zero, 0, largest)
