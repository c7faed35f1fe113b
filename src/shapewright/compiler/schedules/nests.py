"""Pieces of loop nests that schedules share: tasks, tiles with ragged ends, unrolled folds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from shapewright import dims
from shapewright.compiler.kernels.kernel import Axes, extent
from shapewright.compiler.kernels.movement import unflatten
from shapewright.compiler.loops.builder import Builder, lane
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import DType, Op

# Sharing a step between threads takes about half a microsecond: some 2,000 vector instructions.
_MIN_TASK_INSTRUCTIONS = 3000
# Spare tasks let a thread that runs ahead take over from one that was held up.
_TASKS_PER_THREAD = 8


def wanted_tasks(instructions: float, options: Options) -> int:
    """How many tasks that much work is worth."""
    tasks = min(int(instructions / _MIN_TASK_INSTRUCTIONS), options.threads * _TASKS_PER_THREAD)
    if options.threads == 1 or tasks < 2:
        return 1
    return tasks - tasks % options.threads or tasks


def identity(op: Op, dtype: DType) -> float:
    """The number that leaves any first term as it is, even -0.0."""
    if op is Op.MAX:
        return -math.inf if dtype.is_float else WHOLE_RANGE[dtype][0]
    return 1 if op is Op.MUL else -0.0


@contextmanager
def shared_loops(builder: Builder, counts: Sequence[int], tasks: int) -> Iterator[list[Size]]:
    """A nest of loops, whose outer levels are dealt out to about `tasks` tasks, in order."""
    level = 0
    while level + 1 < len(counts) and math.prod(counts[: level + 1]) < tasks:
        level += 1
    with ExitStack() as stack:
        indices: list[Size] = []
        if tasks > 1 and counts:
            count, above = counts[level], math.prod(counts[:level])
            parts = min(count, dims.ceil_div(tasks, above))
            *indices, part = unflatten(builder.tasks(above * parts), [*counts[:level], parts])
            if parts < count:
                part = stack.enter_context(builder.loop(count, *share(part, parts, count)))
            indices.append(part)
        yield indices + [stack.enter_context(builder.loop(n)) for n in counts[len(indices) :]]


def share(part: Size, parts: int, total: Size) -> tuple[Size, Size]:
    """Where one of `parts` near-equal shares of `total` starts and stops."""
    return part * total // parts, (part + 1) * total // parts


def ragged(builder: Builder, tile: Size, length: int, size: int) -> Iterator[tuple[Size, int]]:
    """The start and size of a tile: once for whole tiles, and once more for a short last one.

    The body of the caller's `for` is emitted under the matching condition.
    """
    whole, rest = divmod(length, size)
    if whole:
        with builder.within(tile, 0, whole - 1) as index:
            yield index * size, size
    if rest:
        with builder.within(tile, whole, whole):
            yield whole * size, rest


def ragged_box(
    builder: Builder, tiles: Mapping[Symbol, Size], sizes: Mapping[Symbol, int]
) -> Iterator[dict[Symbol, tuple[Size, int]]]:
    """`ragged` on several axes at once. An axis that `sizes` leaves out has tiles of one."""
    if not tiles:
        yield {}
        return
    (axis, tile), *others = tiles.items()
    for span in ragged(builder, tile, extent(axis), sizes.get(axis, 1)):
        for box in ragged_box(builder, dict(others), sizes):
            yield {axis: span, **box}


def tile_counts(axes: Axes, sizes: Mapping[Symbol, int]) -> list[int]:
    return [dims.ceil_div(extent(axis), sizes.get(axis, 1)) for axis in axes]


def vectors(start: Size, count: int, lanes: int) -> list[Size]:
    """Indices that cover `count` elements from `start` with whole vectors and one short one."""
    return [start + done + lane(min(lanes, count - done)) for done in range(0, count, lanes)]


def points(
    box: Mapping[Symbol, tuple[Size, int]], along: Symbol | None = None, lanes: int = 1
) -> list[dict[Symbol, Size]]:
    """Every point of a box, taking `lanes` at a time `along` one axis."""
    sides = [vectors(*span, lanes if axis == along else 1) for axis, span in box.items()]
    return [dict(zip(box, point, strict=True)) for point in itertools.product(*sides)]


def unrolling(axes: Axes, budget: int) -> dict[Symbol, int]:
    """How many steps of each axis to write out, at most `budget` in all, keeping their order."""
    sizes = {}
    for axis in reversed(axes):
        length = extent(axis)
        sizes[axis] = max(n for n in range(1, min(length, max(1, budget)) + 1) if length % n == 0)
        if sizes[axis] < length:
            break
        budget //= length
    return sizes
