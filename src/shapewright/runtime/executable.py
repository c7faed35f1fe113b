"""An image in memory with its weights: one native call runs it."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics import ShapewrightError
from shapewright.runtime.image import NO_FAULT, Image, Region, Step
from shapewright.runtime.machine import Library
from shapewright.runtime.memory import address, allocate
from shapewright.runtime.pool import driver, shared_pool

Array = NDArray[Any]

_POOL, _FIRST_STEP, _END_OF_STEPS, _BASES = range(4)


class _StepTable:
    """Steps as the driver reads them."""

    def __init__(self, steps: Sequence[Step], library: Library) -> None:
        self._arrays = [np.array(step.arrays, np.int64) for step in steps]
        self._rows = np.array(
            [
                (library.address(s.routine), s.tasks, address(arrays), s.body_length, s.iterations)
                for s, arrays in zip(steps, self._arrays, strict=True)
            ],
            np.int64,
        )
        self.parallel = any(step.tasks > 1 for step in steps)

    def span(self, start: int = 0, stop: int | None = None) -> tuple[int, int]:
        rows = self._rows[start:stop]
        return address(rows), address(rows) + rows.nbytes


class Executable:
    """Runs an image. Every array given to it must be as its port says: nothing is checked here."""

    def __init__(self, image: Image, weights: Mapping[str, Array], threads: int) -> None:
        self.image = image
        self._library = Library(image.code, {step.routine for step in image.prepare + image.run})
        self._pool = shared_pool(threads)
        self._run = driver().run
        self._lock = threading.Lock()  # Calls share the arena.
        self._memory = [allocate(size) for size in image.region_bytes]
        self._faults = self._memory[Region.FAULTS].view(np.int64)[: len(image.checks)]
        self._faults[:] = NO_FAULT
        self._memory += [weights[port.name] for port in image.weights]
        self._first_argument = _BASES + len(self._memory)
        words = self._first_argument + len(image.inputs) + len(image.outputs)
        self._call = (ctypes.c_uint64 * words)(
            self._pool.address, 0, 0, *map(address, self._memory)
        )
        self._call_address = ctypes.addressof(self._call)
        self._select(_StepTable(image.prepare, self._library))
        self(())
        self._memory[Region.STAGING] = allocate(0)
        self._select(_StepTable(image.run, self._library))

    def __call__(self, arrays: Sequence[Array]) -> None:
        """Run once, on the inputs followed by the outputs."""
        with self._lock:
            call = self._call
            for word, array in enumerate(arrays, self._first_argument):
                call[word] = address(array)
            if self._table.parallel:
                self._pool.wake()
            self._run(self._call_address)
            if self.image.checks:
                self._raise_faults()

    def profile(self, arrays: Sequence[Array], repeats: int) -> list[tuple[Sequence[Step], float]]:
        """The least seconds that each step, or each scan, takes in its place in a whole call."""
        self(arrays)
        steps = self.image.run
        stops = set(range(1, len(steps) + 1))
        for stop, step in enumerate(steps, 1):
            stops -= set(range(stop - step.body_length + 1, stop))
        groups = list(zip([0, *sorted(stops)], sorted(stops), strict=False))
        spans = [self._table.span(*group) for group in groups]
        best = [float("inf")] * len(groups)
        with self._lock:
            try:
                for _ in range(repeats):
                    self._pool.wake()
                    for number, span in enumerate(spans):
                        self._call[_FIRST_STEP], self._call[_END_OF_STEPS] = span
                        start = time.perf_counter()
                        self._run(self._call_address)
                        best[number] = min(best[number], time.perf_counter() - start)
            finally:
                self._select(self._table)
        return [(steps[a:b], seconds) for (a, b), seconds in zip(groups, best, strict=True)]

    def _select(self, table: _StepTable) -> None:
        self._table = table
        self._call[_FIRST_STEP], self._call[_END_OF_STEPS] = table.span()

    def _raise_faults(self) -> None:
        for check, value in zip(self.image.checks, self._faults.tolist(), strict=True):
            if value != NO_FAULT:
                self._faults[:] = NO_FAULT
                raise ShapewrightError(
                    "E_RUNTIME",
                    f"index {value} is outside a table of {check.size} rows",
                    line=check.line,
                    fix=f"indices must lie in 0..{check.size - 1}",
                )
