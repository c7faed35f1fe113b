"""An image in memory with its weights: one native call runs it."""

from __future__ import annotations

import ctypes
import functools
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shapewright import dims
from shapewright.diagnostics import ShapewrightError
from shapewright.runtime.image import NO_FAULT, Image, Region, Step
from shapewright.runtime.library import Library
from shapewright.runtime.locks import new_lock
from shapewright.runtime.memory import address, allocate
from shapewright.runtime.pool import driver, shared_pool
from shapewright.runtime.tables import AddressTable, Measure, StepTable

Array = NDArray[Any]
Sizes = tuple[int, ...]
"""A value for each of an image's run-time sizes, in its order."""

_POOL, _FIRST_STEP, _END_OF_STEPS, _TABLE = range(4)
_WORD_BYTES = 8


class Timing(NamedTuple):
    steps: Sequence[Step]
    seconds: float


def measure_at(image: Image, sizes: Sizes) -> Measure:
    values = {symbol.name: size for symbol, size in zip(image.sizes, sizes, strict=True)}
    return functools.cache(lambda size: dims.value_of(size, lambda symbol: values[symbol.name]))


def _packer(words: int) -> Callable[..., None]:
    return struct.Struct(f"{words}Q").pack_into


class Executable:
    """Runs an image. Every array given to it must be as its port says: nothing is checked here."""

    def __init__(
        self,
        image: Image,
        weights: Mapping[str, Array],
        threads: int,
        release: Callable[[Array], None] = lambda weight: None,
    ) -> None:
        """`release` is told of each weight that was just packed, and can leave memory for now."""
        self.image = image
        self._threads = threads
        self._library = Library(image.code, {step.routine for step in image.prepare + image.run})
        self._pool = shared_pool(threads)
        self._run = driver().run
        self._lock = new_lock()  # Calls share the arena.
        self._addresses = addresses = AddressTable(image, threads)
        self._call = (ctypes.c_uint64 * (_TABLE + addresses.places[-1]))(self._pool.address)
        self._call_address = ctypes.addressof(self._call)
        self._table = np.ctypeslib.as_array(self._call)[_TABLE:]
        first_weight = addresses.places[len(image.slots)]
        self._first_word = _WORD_BYTES * (_TABLE + first_weight + len(image.weights))
        self._pass = _packer(len(image.inputs) + len(image.outputs))
        self._held: dict[int, Array] = {}
        self._hold(first_weight, [weights[port.name] for port in image.weights])

        fixed = measure_at(image, tuple(symbol.low for symbol in image.sizes))
        for region in (Region.CONSTANTS, Region.STAGING, Region.FAULTS):
            addresses.place(region, fixed, self._table)
        self._faults = addresses.regions[Region.FAULTS].view(np.int64)[: len(image.checks)]
        self._faults[:] = NO_FAULT
        self._select(StepTable(image.prepare, self._library, addresses.places))
        self._steps.resize(fixed, threads)
        for number, step in enumerate(image.prepare):
            self._call[_FIRST_STEP], self._call[_END_OF_STEPS] = self._steps.span(
                number, number + 1
            )
            if self._steps.parallel:
                self._pool.wake()
            self._run(self._call_address)
            for place in self._held.keys() & {addresses.places[each] for each in step.arrays}:
                release(self._held[place])
        addresses.regions[Region.STAGING] = allocate(0)
        self._select(StepTable(image.run, self._library, addresses.places))
        self._sizes: Sizes | None = None

    @property
    def arena_bytes(self) -> int:
        """The memory for a call's values, which grows to fit the largest call so far."""
        return len(self._addresses.regions[Region.ARENA])

    def attach(self, outputs: Sequence[Array]) -> None:
        """Use these arrays for the last outputs in every later call, which then leaves them out."""
        with self._lock:
            self._hold(len(self._table) - len(outputs), outputs)
            self._pass = _packer(len(self.image.inputs) + len(self.image.outputs) - len(outputs))

    def __call__(self, arrays: Sequence[Array], sizes: Sizes = ()) -> None:
        """Run once, on the inputs followed by the outputs."""
        self.run_at([address(array) for array in arrays], sizes)

    def run_at(self, addresses: Sequence[int], sizes: Sizes) -> None:
        """As a call, given where each array starts."""
        with self._lock:
            if sizes != self._sizes:
                self._resize(sizes)
            self._pass(self._call, self._first_word, *addresses)
            if self._steps.parallel:
                self._pool.wake()
            self._run(self._call_address)
            if self.image.checks:
                self._raise_faults(sizes)

    def profile(self, arrays: Sequence[Array], sizes: Sizes, repeats: int) -> list[Timing]:
        """The least seconds that each step, or each scan, takes in its place in a whole call."""
        self(arrays, sizes)
        steps = self.image.run
        stops = set(range(1, len(steps) + 1))
        for stop, step in enumerate(steps, 1):
            stops -= set(range(stop - step.body_length + 1, stop))
        groups = list(zip([0, *sorted(stops)], sorted(stops), strict=False))
        spans = [self._steps.span(*group) for group in groups]
        best = [float("inf")] * len(groups)
        with self._lock:
            # Another thread may have made a call since, with its own sizes and arrays.
            self._resize(sizes)
            self._pass(self._call, self._first_word, *map(address, arrays))
            try:
                for _ in range(repeats):
                    self._pool.wake()
                    for number, span in enumerate(spans):
                        self._call[_FIRST_STEP], self._call[_END_OF_STEPS] = span
                        start = time.perf_counter()
                        self._run(self._call_address)
                        best[number] = min(best[number], time.perf_counter() - start)
            finally:
                self._select(self._steps)
        return [Timing(steps[a:b], seconds) for (a, b), seconds in zip(groups, best, strict=True)]

    def _hold(self, first: int, arrays: Sequence[Array]) -> None:
        self._held |= enumerate(arrays, first)
        self._table[first : first + len(arrays)] = [address(array) for array in arrays]

    def _resize(self, sizes: Sizes) -> None:
        self._sizes = None  # Until this has succeeded, the tables fit no sizes.
        measure = measure_at(self.image, sizes)
        self._addresses.place(Region.ARENA, measure, self._table)
        self._steps.resize(measure, self._threads)
        self._table[: len(sizes)] = self._sizes = sizes

    def _select(self, steps: StepTable) -> None:
        self._steps = steps
        self._call[_FIRST_STEP], self._call[_END_OF_STEPS] = steps.span()

    def _raise_faults(self, sizes: Sizes) -> None:
        for check, value in zip(self.image.checks, self._faults.tolist(), strict=True):
            if value != NO_FAULT:
                self._faults[:] = NO_FAULT
                rows = measure_at(self.image, sizes)(check.size)
                raise ShapewrightError(
                    "E_RUNTIME",
                    f"index {value} is outside a table of {rows} rows",
                    line=check.line,
                    fix=f"indices must lie in 0..{rows - 1}",
                )
