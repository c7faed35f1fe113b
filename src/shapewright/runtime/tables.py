"""The tables that the driver reads, and how they follow the run-time sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from shapewright.dims import Size
from shapewright.runtime.image import Image, Region, Step
from shapewright.runtime.library import Library
from shapewright.runtime.memory import address, allocate
from shapewright.runtime.sharing import shares_for
from shapewright.runtime.target import CACHE_LINE

Measure = Callable[[Size], int]

_ROUTINE, _SHARES, _ARRAYS, _BODY_LENGTH, _ITERATIONS, _TASKS = range(6)
_PAGE = 4096


class AddressTable:
    """The run-time sizes, then the address of each slot (for each thread, if need be) and port."""

    def __init__(self, image: Image, threads: int) -> None:
        self._image = image
        self._copies = [threads if slot.per_thread else 1 for slot in image.slots]
        ports = len(image.weights + image.inputs + image.outputs)
        self.places = list(
            itertools.accumulate(self._copies + [1] * ports, initial=len(image.sizes))
        )
        """Where each slot and port is in the table, and last its length."""
        self.regions = {region: allocate(0) for region in Region}

    def place(self, region: Region, measure: Measure, table: np.ndarray) -> None:
        """Lay out a region's slots, growing it if they need room, and enter their addresses."""
        offsets, halos, end = {}, [], 0
        for number, slot in enumerate(self._image.slots):
            if slot.region is region:
                # Threads keep to their own pages, which is as far as prefetchers reach.
                unit = _PAGE if slot.per_thread else CACHE_LINE
                size = -(-max(0, *map(measure, slot.sizes)) // unit) * unit
                start = end = -(-end // unit) * unit
                for copy in range(self._copies[number]):
                    offsets[self.places[number] + copy], end = end, end + size
                halos += [slice(start, end)] * slot.has_halo
        if end > len(self.regions[region]):
            self.regions[region] = allocate(0)  # The old block goes first, to keep the peak low.
            self.regions[region] = allocate(end)
        else:
            for halo in halos:
                self.regions[region][halo] = 0
        base = address(self.regions[region])
        table[list(offsets)] = [base + offset for offset in offsets.values()]


class StepTable:
    def __init__(self, steps: Sequence[Step], library: Library, places: Sequence[int]) -> None:
        self._arrays = [np.array([places[each] for each in s.arrays], np.int64) for s in steps]
        self._rows = np.zeros((len(steps), _TASKS + 1), np.int64)
        self._rows[:, _ROUTINE] = [library.address(step.routine) for step in steps]
        self._rows[:, _ARRAYS] = [address(arrays) for arrays in self._arrays]
        self._rows[:, _BODY_LENGTH] = [step.body_length for step in steps]
        # Layers repeat, so far fewer kinds of step need measuring than there are steps.
        kinds: dict[tuple[Size, Size, Size], int] = {}
        numbers = [kinds.setdefault((s.tasks, s.work, s.iterations), len(kinds)) for s in steps]
        self._kinds, self._kind_of_step = list(kinds), np.array(numbers, np.intp)
        self.parallel = False

    def resize(self, measure: Measure, threads: int) -> None:
        counts = [
            (
                max(0, measure(tasks)),
                min(measure(tasks), shares_for(measure(work), threads)),
                measure(turns),
            )
            for tasks, work, turns in self._kinds
        ]
        table = np.array(counts, np.int64).reshape(-1, 3).clip(0)
        self._rows[:, [_TASKS, _SHARES, _ITERATIONS]] = table[self._kind_of_step]
        self.parallel = any(shares > 1 for _, shares, _ in counts)

    def span(self, start: int = 0, stop: int | None = None) -> tuple[int, int]:
        rows = self._rows[start:stop]
        return address(rows), address(rows) + rows.nbytes
