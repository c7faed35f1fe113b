"""The memory of a step's KV caches: it grows, slides with a window, and is copied by rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapewright.dims import ceil_div, typical
from shapewright.generation.caches import Cache, Occupancy
from shapewright.ir.arrays import Array
from shapewright.runtime.memory import allocate
from shapewright.runtime.target import CACHE_LINE

_LEAST_SPARE = 256
# A window's caches drop their oldest pages once those are this fraction of it. That bounds what
# attention reads in vain, and moves 8 positions for each that is added.
_STALE_FRACTION = 1 / 8


class Stored(NamedTuple):
    """What one cache stores."""

    cache: Cache
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """With any numbers for the positions and the batch."""
    batch_axis: int | None
    """None if it is the same for all sequences."""

    def shape_for(self, batch: int, room: int) -> tuple[int, ...]:
        shape = tuple(batch if n == self.batch_axis else size for n, size in enumerate(self.shape))
        return tuple(map(typical, self.cache.stored_shape(shape, room)))

    def pages(self, array: Array, start: int, stop: int) -> Array:
        """A view of the whole pages that hold these positions."""
        axis, _, page, in_pages = self.cache
        unit = 1 if in_pages else page
        span = slice(start // page * unit, ceil_div(stop, page) * unit)
        return array[(*[slice(None)] * axis, span)]

    def by_position(self, array: Array) -> Array:
        """A view whose axes begin with the page, the place in it and the batch."""
        axis, _, page, in_pages = self.cache
        batch = self.batch_axis
        if batch is None:
            array, axis, batch = array[None], axis + 1, 0
        if not in_pages:
            array = array.reshape(*array.shape[:axis], -1, page, *array.shape[axis + 1 :])
            return np.moveaxis(array, (axis, axis + 1, batch + (batch > axis)), (0, 1, 2))
        return np.moveaxis(array, (axis, -1, batch), (0, 1, 2))


class Caches:
    """The caches that have one window. They hold the latest `held` positions, from their start."""

    def __init__(self, stored: Mapping[str, Stored], sizes: Occupancy, batch: int) -> None:
        self._stored, self._sizes, self._batch = stored, sizes, batch
        _, self._window, self._page, _ = next(iter(stored.values())).cache
        self.arrays: dict[str, Array] = {}
        self.held = self._room = 0

    @property
    def needed(self) -> int:
        """How many of those that are held a later query can see."""
        return min(self.held, self._window - 1) if self._window else self.held

    def sizes(self, count: int) -> dict[str, int]:
        """For a call that adds `count` positions."""
        spare = self._room // self._page - ceil_div(self.held + count, self._page)
        return {self._sizes.held.name: self.held, self._sizes.spare.name: spare}

    def make_room(self, count: int, later: int = 0) -> bool:
        """For `count` more positions now, and `later` more soon. Tells whether the arrays moved."""
        page, window = self._page, self._window
        stale = (self.held - self.needed) // page * page
        if stale and stale >= window * _STALE_FRACTION:
            for name, array in self.arrays.items():
                kept = self._stored[name].pages(array, stale, self.held)
                self._stored[name].pages(array, 0, self.held - stale)[...] = kept
            self.held -= stale
        if self.held + count <= self._room:
            return False
        wanted = self.held + count + later
        wanted += max(wanted // 2, _LEAST_SPARE)
        if window:
            wanted = min(wanted, math.ceil(window * (1 + _STALE_FRACTION)) + page + count)
        olds = self.arrays
        self._allocate(wanted)
        for name, old in olds.items():
            pages = self._stored[name].pages
            pages(self.arrays[name], 0, self.held)[...] = pages(old, 0, self.held)
        return True

    def can_drop(self, count: int, length: int) -> bool:
        """Whether a sequence of `length` could go on without the last `count` that are held."""
        needed = min(length, self._window - 1) if self._window else length
        return self.held - count >= needed

    def gathered(self, parts: Sequence[tuple[Caches, Sequence[int], int]]) -> Caches:
        """Some rows of each part, with up to so many of their latest positions. All end as one."""
        new = Caches(self._stored, self._sizes, sum(len(rows) for _, rows, _ in parts))
        counts = [min(part.held, most) for part, _, most in parts]
        new.held, page = max(counts), self._page
        new._allocate(new.held + _LEAST_SPARE)
        firsts = itertools.accumulate((len(rows) for _, rows, _ in parts), initial=0)
        for (part, rows, _), count, first in zip(parts, counts, firsts, strict=False):
            source, target = (
                np.divmod(np.arange(x.held - count, x.held), page) for x in (part, new)
            )
            for name, old in part.arrays.items():
                stored = self._stored[name]
                olds, news = stored.by_position(old), stored.by_position(new.arrays[name])
                for place, row in (
                    enumerate(rows, first) if stored.batch_axis is not None else [(0, 0)]
                ):
                    news[(*target, place)] = olds[(*source, row)]
        return new

    def _allocate(self, positions: int) -> None:
        """One block for all, which is aligned for vectors and can have huge pages."""
        room = ceil_div(positions, self._page) * self._page
        shapes = [(x.shape_for(self._batch, room), x.dtype) for x in self._stored.values()]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in shapes]
        starts = [0, *itertools.accumulate(ceil_div(n, CACHE_LINE) * CACHE_LINE for n in sizes)]
        block = allocate(starts[-1])
        arrays = (
            np.ndarray(*kind, block, start) for kind, start in zip(shapes, starts, strict=False)
        )
        self.arrays, self._room = dict(zip(self._stored, arrays, strict=True)), room
