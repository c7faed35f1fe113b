"""The memory that one call writes. Calls that run at once each have a frame of their own."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics.resources import has_room
from shapewright.runtime.locks import new_lock
from shapewright.runtime.memory import address, allocate
from shapewright.runtime.pool import Pool
from shapewright.runtime.tables import Placement, Words

Sizes = tuple[int, ...]
"""A value for each of an image's run-time sizes, in its order."""

_POOL, _FIRST_ROW, _END_OF_ROWS, _DEPTH, HEADER_WORDS = range(5)
MAX_IDLE_FRAMES = max(4, os.cpu_count() or 1)


class Setup(NamedTuple):
    """What follows from a call's sizes. Nothing writes to it, so it can serve several frames."""

    sizes: Sizes
    arena: Placement
    rows: Words
    depth: int  # of the innermost scan
    pool: Pool | None  # None if the calling thread does everything


class Frame:
    """An arena, the faults, and the driver's `%Call`, which ends in the table of addresses."""

    def __init__(self, table: Words, faults: Placement) -> None:
        """`table` has the addresses that all frames have in common."""
        self.lock = new_lock()
        self.call = (ctypes.c_int64 * (HEADER_WORDS + len(table)))()
        self.table = np.frombuffer(memoryview(self.call), np.int64)[HEADER_WORDS:]
        self.table[:] = table
        self.faults = allocated(faults, self.table).view(np.int64)
        self.arena = allocate(0)
        self.reserved = 0
        """The bytes that the arena has, or is about to have."""
        self.sizes: Sizes | None = None
        self.pool: Pool | None = None

    def set_up(self, setup: Setup) -> None:
        """Grow the arena if need be, and point the tables at it."""
        self.sizes = None  # Until this has succeeded, the tables fit no sizes.
        if setup.arena.size > len(self.arena):
            self.arena = allocate(0)  # The old block goes first, to keep the peak low.
            try:
                self.arena = allocated(setup.arena, self.table)
            finally:
                self.reserved = len(self.arena)
        else:
            setup.arena.enter(self.arena, self.table)
            for halo in setup.arena.halos:
                self.arena[halo] = 0
        self._rows, self.pool = setup.rows, setup.pool
        self.call[_POOL], self.call[_DEPTH] = self.pool.address if self.pool else 0, setup.depth
        self.select(slice(0, len(setup.rows)))
        self.table[: len(setup.sizes)] = self.sizes = setup.sizes

    def select(self, rows: slice) -> None:
        """Let the driver run only these."""
        start, row_bytes = address(self._rows), self._rows.strides[0]
        self.call[_FIRST_ROW] = start + rows.start * row_bytes
        self.call[_END_OF_ROWS] = start + rows.stop * row_bytes


class Frames:
    """An executable's frames. A call takes one out of `idle`, and runs under a frame's lock.

    A frame whose call is lost, to a signal or a fork, is simply never put back.
    """

    def __init__(self, table: Words, faults: Placement) -> None:
        self._table, self._faults = table, faults
        self.idle: deque[Frame] = deque(maxlen=MAX_IDLE_FRAMES)
        self._all: weakref.WeakSet[Frame] = weakref.WeakSet()
        self._only: Frame | None = None
        self._lock = new_lock()

    @property
    def largest_arena(self) -> int:
        with self._lock:
            return max((len(frame.arena) for frame in self._all), default=0)

    def choose(self, held: Frame | None, setup: Setup) -> tuple[Frame, Frame]:
        """In exchange for `held`, a frame to put back after the call, and the frame to run in.

        They differ only if there is no room for one more arena. The call then waits for its turn.
        """
        size = setup.arena.size
        if self._only:
            return self._only, self._only
        if held and not self.idle and held.reserved >= size:
            return held, held
        with self._lock:
            own = self._best_fit(held, setup) or Frame(self._table, self._faults)
            self._all.add(own)
            if own.reserved < size and len(self._all) > 1:
                # The system does not count the pages that the others have yet to touch.
                others = sum(frame.reserved for frame in self._all if frame is not own)
                if not has_room(size, promised=others):
                    largest = max(own, *self._all, key=lambda frame: frame.reserved)
                    self.idle.clear()
                    largest.reserved = max(largest.reserved, size)
                    return own, largest
            own.reserved = max(own.reserved, size)
            return own, own

    def keep_one(self) -> Frame:
        """The frame in which all later calls take turns."""
        with self._lock:
            if not self._only:
                self._only = self.idle[-1] if self.idle else Frame(self._table, self._faults)
                self._all.add(self._only)
                self.idle.clear()
            return self._only

    def _best_fit(self, held: Frame | None, setup: Setup) -> Frame | None:
        """Take the smallest that is large enough, or else the largest, so that few have to grow."""

        def misfit(frame: Frame) -> tuple[bool, bool, int]:
            spare = frame.reserved - setup.arena.size
            return frame.sizes != setup.sizes, spare < 0, abs(spare)

        for frame in sorted(self.idle.copy(), key=misfit):
            if held and misfit(held) <= misfit(frame):
                break
            with suppress(ValueError):  # Another thread was quicker.
                self.idle.remove(frame)
                self.idle.extend([held] if held else [])
                return frame
        return held


def allocated(placement: Placement, table: Words) -> NDArray[np.uint8]:
    """A new block for a region, with its slots entered in a table of addresses."""
    block = allocate(placement.size)
    placement.enter(block, table)
    return block
