"""Places buffers in one block of memory, sharing space between those that never live together."""

from __future__ import annotations

import heapq
from bisect import insort
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from shapewright import dims
from shapewright.compiler.kernels.formulas import Buffer
from shapewright.compiler.kernels.kernel import Item, Scan, buffers_in
from shapewright.compiler.layout import Layout
from shapewright.runtime.target import CACHE_LINE

Lifetime = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Arena:
    size: int
    offsets: Mapping[Buffer, int]


def lifetimes(items: Sequence[Item]) -> dict[Buffer, Lifetime]:
    """The first and last step that needs each buffer."""
    spans: dict[Buffer, Lifetime] = {}
    scans: list[tuple[Lifetime, list[Buffer]]] = []
    step = 0
    for item in items:
        first = step
        for inner in item.body if isinstance(item, Scan) else (item,):
            for buffer in buffers_in(inner):
                spans[buffer] = spans.get(buffer, (step, step))[0], step
            step += 1
        if isinstance(item, Scan):
            scans.append(((first, step - 1), buffers_in(item)))
    for (first, last), buffers in scans:
        for buffer in buffers:
            born, dies = spans[buffer]
            if born < first or dies > last:  # It must survive every iteration.
                spans[buffer] = min(born, first), max(dies, last)
    return spans


def plan_arena(spans: Mapping[Buffer, Lifetime], layouts: Mapping[Buffer, Layout]) -> Arena:
    """First fit, in order of birth.

    A halo is zeroed only once, when the arena is made. So a buffer that has one shares its place
    only with buffers of the very same layout, which never write to the halo either.
    """
    offsets: dict[Buffer, int] = {}
    by_birth = sorted(spans, key=spans.__getitem__)
    free_from: dict[tuple[object, ...], dict[int, int]] = {}
    floor = 0
    for buffer in (each for each in by_birth if layouts[each].halo):
        born, dies = spans[buffer]
        places = free_from.setdefault((buffer.dtype, buffer.shape, layouts[buffer]), {})
        offsets[buffer] = next((place for place, step in places.items() if step < born), floor)
        places[offsets[buffer]] = dies
        floor = max(floor, offsets[buffer] + _bytes(buffer, layouts))

    size = floor
    taken: list[tuple[int, int]] = []
    deaths: list[tuple[int, tuple[int, int]]] = []
    for buffer in (each for each in by_birth if not layouts[each].halo):
        born, dies = spans[buffer]
        while deaths and deaths[0][0] < born:
            taken.remove(heapq.heappop(deaths)[1])
        length = _bytes(buffer, layouts)
        offsets[buffer] = start = _first_gap(taken, floor, length)
        insort(taken, (start, start + length))
        heapq.heappush(deaths, (dies, (start, start + length)))
        size = max(size, start + length)
    return Arena(size, offsets)


def line_up(buffers: Iterable[Buffer], layouts: Mapping[Buffer, Layout]) -> Arena:
    """Buffers that all live for ever, end to end."""
    offsets, size = {}, 0
    for buffer in buffers:
        offsets[buffer] = size
        size += _bytes(buffer, layouts)
    return Arena(size, offsets)


def _first_gap(taken: Iterable[tuple[int, int]], start: int, length: int) -> int:
    for first, end in taken:
        if first - start >= length:
            break
        start = end
    return start


def _bytes(buffer: Buffer, layouts: Mapping[Buffer, Layout]) -> int:
    return dims.ceil_div(layouts[buffer].size * buffer.dtype.itemsize, CACHE_LINE) * CACHE_LINE
