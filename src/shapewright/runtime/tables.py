"""The tables that the driver reads, and how they follow the run-time sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shapewright.dims import Size, Symbol, symbols_of, value_of
from shapewright.runtime.chunks import chunks_for
from shapewright.runtime.image import Image, Region, Slot, Step, by_scan
from shapewright.runtime.library import Library
from shapewright.runtime.memory import PAGE_BYTES, address
from shapewright.runtime.target import CACHE_LINE

Measure = Callable[[Size], int]
Words = NDArray[np.int64]

_TASKS, _CHUNKS = 2, 3
_MIN_STREAMED_BYTES = 16 * PAGE_BYTES  # Packed weights are fetched by pages, so they start on one.


class Measures:
    """Keeps each size's last value, since from one token to the next most symbols stay the same."""

    def __init__(self, symbols: Sequence[Symbol]) -> None:
        self._places = {symbol.name: place for place, symbol in enumerate(symbols)}
        self._last: dict[int, tuple[Size, Callable[[Sequence[int]], object], object, int]] = {}

    def at(self, values: Sequence[int]) -> Measure:
        def measure(size: Size) -> int:
            if isinstance(size, int):
                return size
            # By identity, which is far quicker than comparing. The entry keeps its size alive.
            _, read, before, value = self._last.get(id(size), (size, None, None, 0))
            read = read or itemgetter(*(self._places[each.name] for each in symbols_of(size)))
            if (now := read(values)) != before:
                value = value_of(size, lambda symbol: values[self._places[symbol.name]])
                self._last[id(size)] = size, read, now, value
            return value

        return measure


class Placement(NamedTuple):
    """Where a region's slots lie at one set of sizes."""

    size: int
    places: Words  # in the table of addresses
    offsets: Sequence[int]
    halos: Sequence[slice]

    def enter(self, block: NDArray[np.uint8], table: Words) -> None:
        table[self.places] = np.array(self.offsets, np.int64) + address(block)


class AddressTable:
    """The run-time sizes, then the address of each slot (for each thread, if need be) and port."""

    def __init__(self, image: Image, threads: int) -> None:
        self._slots, self.threads = image.slots, threads
        self._copies = [threads if slot.per_thread else 1 for slot in image.slots]
        ports = len(image.weights + image.inputs + image.outputs)
        self.places = list(
            itertools.accumulate(self._copies + [1] * ports, initial=len(image.sizes))
        )
        """Where each slot and port is in the table, and last its length."""
        self._regions = {
            region: [(n, slot) for n, slot in enumerate(image.slots) if slot.region is region]
            for region in Region
        }
        self._last: tuple[object, Placement] | None = None

    def place(self, region: Region, measure: Measure) -> Placement:
        extents = [_extent(slot, measure) for _, slot in self._regions[region]]
        last = self._last
        if last is None or last[0] != (region, extents):
            self._last = last = (region, extents), self._placed(region, extents)
        return last[1]

    def _placed(self, region: Region, extents: Sequence[tuple[int, int]]) -> Placement:
        offsets, halos, ends, top = {}, [], [0] * len(self._slots), 0
        for (number, slot), (size, unit) in zip(self._regions[region], extents, strict=True):
            floor = top
            if slot.above is not None:
                floor = max((ends[number - back] for back in slot.above), default=0)
            start = end = -(-floor // unit) * unit
            for copy in range(self._copies[number]):
                offsets[self.places[number] + copy], end = end, end + size
            halos += [slice(start, end)] * slot.has_halo
            ends[number], top = end, max(top, end)
        return Placement(top, np.array(list(offsets), np.int64), list(offsets.values()), halos)


def _extent(slot: Slot, measure: Measure) -> tuple[int, int]:
    """A slot's bytes, and the unit that they and its start are a multiple of."""
    size = max(0, *map(measure, slot.sizes))
    is_streamed = slot.region is Region.CONSTANTS and size >= _MIN_STREAMED_BYTES
    # Threads keep to their own pages, which is as far as prefetchers reach.
    unit = PAGE_BYTES if slot.per_thread or is_streamed else CACHE_LINE
    return -(-size // unit) * unit, unit


class StepTable:
    """A row for each step, and a branch on each side of a scan's body."""

    def __init__(self, steps: Sequence[Step], library: Library, places: Sequence[int]) -> None:
        self._library, self._places = library, places
        self._arrays: list[Words] = []
        # Layers repeat, so far fewer kinds of row need measuring than there are rows.
        self._kinds: dict[tuple[Size, Size], int] = {}
        self.depth = max((len(step.scans) for step in steps), default=0)
        self.parts: list[tuple[Sequence[Step], slice]] = []
        """What can be run alone, with its rows: each outermost scan, and each step outside them."""
        rows: list[tuple[int, ...]] = []
        for part in by_scan(steps, 0):
            start = len(rows)
            rows += self._rows_of(part, 0)
            self.parts.append((part, slice(start, len(rows))))
        self._rows = np.array(rows, np.int64).reshape(-1, _CHUNKS + 1)
        self._is_step = self._rows[:, 0] != 0
        self._last: tuple[object, tuple[Words, bool]] | None = None

    def rows_at(self, measure: Measure, threads: int) -> tuple[Words, bool]:
        """The rows, and whether any step has work for several threads."""
        amounts = [(measure(count), measure(work)) for count, work in self._kinds]
        counts = [(max(0, tasks), chunks_for(work, threads)) for tasks, work in amounts]
        last = self._last
        if last is None or last[0] != counts:
            self._last = last = counts, self._rows_with(np.array(counts, np.int64).reshape(-1, 2).T)
        return last[1]

    def _rows_with(self, counts: Words) -> tuple[Words, bool]:
        counts[1] = counts.min(0)
        rows = self._rows.copy()
        rows[:, _TASKS], chunks_of_row = counts[:, self._rows[:, _TASKS]]
        np.copyto(rows[:, _CHUNKS], chunks_of_row, where=self._is_step)
        return rows, bool((counts[1] > 1).any())

    def _rows_of(self, part: Sequence[Step], depth: int) -> list[tuple[int, ...]]:
        """Until a row is measured, it has its kind in place of its tasks or its iterations."""
        step, kinds = part[0], self._kinds
        if len(step.scans) == depth:
            self._arrays.append(np.array([self._places[each] for each in step.arrays], np.int64))
            kind = kinds.setdefault((step.tasks, 0 if step.tasks == 1 else step.work), len(kinds))
            return [(self._library.address(step.routine), address(self._arrays[-1]), kind, 0)]
        kind = kinds.setdefault((step.scans[depth].iterations, 0), len(kinds))
        body = [row for each in by_scan(part, depth + 1) for row in self._rows_of(each, depth + 1)]
        return [(0, depth, kind, len(body) + 2), *body, (0, depth, kind, -len(body))]
