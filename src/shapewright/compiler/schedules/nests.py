"""Pieces of loop nests that schedules share: tasks, tiles with ragged ends, unrolled folds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from shapewright import dims
from shapewright.compiler.kernels.kernel import Axes, extent
from shapewright.compiler.loops.builder import Builder, lane
from shapewright.compiler.loops.statements import Code
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import DType, Op
from shapewright.runtime.chunks import chunks_for

Span = tuple[Size, int]
"""Where a tile starts, and its size."""


def wanted_tasks(work: Size, options: Options) -> int:
    """How many tasks that many instructions are worth, or could be at some size."""
    return chunks_for(dims.bounds(work)[1], options.threads)


def identity(op: Op, dtype: DType) -> float:
    """The number that leaves any first term as it is, even -0.0."""
    if op is Op.MAX:
        return -math.inf if dtype.is_float else WHOLE_RANGE[dtype][0]
    return 1 if op is Op.MUL else -0.0


@contextmanager
def loops(builder: Builder, counts: Sequence[Size]) -> Iterator[list[Size]]:
    with ExitStack() as stack:
        yield [stack.enter_context(builder.loop(count)) for count in counts]


@contextmanager
def parallel_loops(
    builder: Builder, counts: Sequence[Size], work: Size, options: Options
) -> Iterator[list[Size]]:
    """A nest of loops, whose outer levels are dealt out to tasks if `work` is worth it."""
    tasks, level = wanted_tasks(work, options), 0
    while level + 1 < len(counts) and dims.typical(dims.product(counts[: level + 1])) < tasks:
        level += 1
    with ExitStack() as stack:
        indices: list[Size] = []
        if tasks > 1 and counts:
            count, above = counts[level], dims.product(counts[:level])
            parts: Size = dims.ceil_div(tasks, max(1, dims.typical(above)))
            if dims.typical(count) <= dims.typical(parts):
                parts = count
            *indices, part = unflatten(
                builder, builder.tasks(above * parts, work), [*counts[:level], parts]
            )
            if parts != count:
                part = stack.enter_context(
                    builder.loop(count, *even_part(builder, part, parts, count))
                )
            indices.append(part)
        yield indices + stack.enter_context(loops(builder, counts[len(indices) :]))


def unflatten(builder: Builder, offset: Size, counts: Sequence[Size]) -> list[Size]:
    """The row-major index of an offset that is in range."""
    index: list[Size] = []
    for level in range(len(counts) - 1, 0, -1):
        offset, rest = builder.divide(offset, counts[level], dims.product(counts[:level]) - 1)
        index.append(rest)
    if counts and isinstance(counts[0], dims.Expr) and any(n != 1 for n in counts[1:]):
        offset = builder.bind(builder.index(offset), counts[0] - 1, fits=True)
    return [offset, *reversed(index)] if counts else []


def consecutive(
    builder: Builder, first: Size, count: int, counts: Sequence[Size]
) -> list[list[Size]]:
    """`unflatten` of `count` offsets from `first`. Carrying is quicker than dividing by a size."""
    if all(isinstance(each, int) for each in counts[1:]):
        return [unflatten(builder, first + number, counts) for number in range(count)]
    indices = [unflatten(builder, first, counts)]
    while len(indices) < count:
        carry, following = builder.index(1), []
        for level in reversed(range(len(counts))):
            digit = builder.apply(Code.ADD, builder.index(indices[-1][level]), carry)
            if level:
                wraps = builder.apply(Code.EQUAL, digit, builder.index(counts[level]))
                digit = builder.apply(Code.SELECT, wraps, 0, digit)
                carry = builder.convert(wraps, DType.I64)
            following.append(builder.bind(digit, counts[level] - 1, fits=True))
        indices.append(following[::-1])
    return indices


def even_part(builder: Builder, part: Size, parts: Size, total: Size) -> tuple[Size, Size]:
    """Where one of `parts` near-equal parts of `total` starts and stops."""
    start, stop = (builder.divide(n * total, parts, total)[0] for n in (part, part + 1))
    return start, stop


def ragged(builder: Builder, tile: Size, length: Size, sizes: Sequence[int]) -> Iterator[Span]:
    """A tile of `sizes[0]`: once for whole tiles, and again for a short last one.

    If only a call can tell how short, loops of the smaller `sizes`, and of 1, cover the rest.
    The body of the caller's `for` is emitted under the matching condition.
    """
    size = sizes[0]
    whole = length // size
    if whole != 0:
        with builder.within(tile, whole) as index:
            yield index * size, size
    if length != whole * size:
        with builder.within(tile - whole, 1):
            yield from remainder(builder, whole * size, length, sizes[1:])


def remainder(builder: Builder, start: Size, stop: Size, sizes: Sequence[int]) -> Iterator[Span]:
    if isinstance(count := stop - start, int):
        yield start, count
        return
    for size in sorted({*sizes, 1}, reverse=True):
        if (count := (stop - start) // size) != 0:
            # The test always holds. It gives the start a range that is simple to reason about.
            with (
                builder.loop(count) as n,
                builder.within(start + n * size, stop - size + 1, True) as at,
            ):
                yield at, size
            start += count * size


def ragged_box(
    builder: Builder, tiles: Mapping[Symbol, Size], sizes: Mapping[Symbol, Sequence[int]]
) -> Iterator[dict[Symbol, Span]]:
    """`ragged` on several axes at once. An axis that `sizes` leaves out has tiles of one."""
    if not tiles:
        yield {}
        return
    (axis, tile), *others = tiles.items()
    for span in ragged(builder, tile, extent(axis), sizes[axis]) if axis in sizes else [(tile, 1)]:
        for box in ragged_box(builder, dict(others), sizes):
            yield {axis: span, **box}


def tile_counts(axes: Axes, sizes: Mapping[Symbol, Sequence[int]]) -> list[Size]:
    return [dims.ceil_div(extent(axis), sizes.get(axis, [1])[0]) for axis in axes]


def vectors(start: Size, count: int, lanes: int) -> list[Size]:
    """Indices that cover `count` elements from `start` with whole vectors and one short one."""
    return [start + done + lane(min(lanes, count - done)) for done in range(0, count, lanes)]


def points(
    box: Mapping[Symbol, Span], along: Symbol | None = None, lanes: int = 1
) -> list[dict[Symbol, Size]]:
    """Every point of a box, taking `lanes` at a time `along` one axis."""
    sides = [vectors(*span, lanes if axis == along else 1) for axis, span in box.items()]
    return [dict(zip(box, point, strict=True)) for point in itertools.product(*sides)]


def unrolling(axes: Axes, budget: int) -> dict[Symbol, list[int]]:
    """How many steps of each axis to write out, at most `budget` in all, keeping their order."""
    sizes = {}
    for axis in reversed(axes):
        length = extent(axis)
        size = max(n for n in range(1, max(1, budget) + 1) if length % n == 0)
        sizes[axis] = [size]
        if size != length:
            break
        budget //= size
    return sizes
