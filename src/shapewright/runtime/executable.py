"""An image in memory with its weights: one native call runs it."""

from __future__ import annotations

import functools
import struct
import time
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics import ShapewrightError
from shapewright.runtime.frames import HEADER_WORDS, Frame, Frames, Setup, allocated
from shapewright.runtime.frames import Sizes as Sizes
from shapewright.runtime.image import NO_FAULT, Image, Region, Step
from shapewright.runtime.library import Library
from shapewright.runtime.memory import address, require_addressable
from shapewright.runtime.pool import Run, driver, shared_pool
from shapewright.runtime.tables import AddressTable, Measure, Measures, StepTable

Array = NDArray[Any]

_WORD_BYTES = 8
_REMEMBERED_SIZES = 16


class Timing(NamedTuple):
    steps: Sequence[Step]
    seconds: float


def measure_at(image: Image, sizes: Sizes) -> Measure:
    return functools.cache(Measures(image.sizes).at(sizes))


def _least(image: Image) -> Sizes:
    """Any sizes would serve for what is done at load, which depends on none."""
    return tuple(symbol.low for symbol in image.sizes)


def _packer(words: int) -> Callable[..., None]:
    return struct.Struct(f"{words}Q").pack_into


def _setup(
    measures: Measures, addresses: AddressTable, steps: StepTable, region: Region, sizes: Sizes
) -> Setup:
    measure = measures.at(sizes)
    arena = addresses.place(region, measure)
    require_addressable(arena.size)
    rows, is_parallel = steps.rows_at(measure, addresses.threads)
    pool = shared_pool(addresses.threads) if is_parallel else None
    return Setup(sizes, arena, rows, steps.depth, pool)


class Executable:
    """Runs an image. Every array given to it must be as its port says: nothing is checked here.

    Calls from several threads run at once, on one copy of the code and the weights.
    """

    def __init__(
        self,
        image: Image,
        weights: Mapping[str, Array],
        threads: int,
        release: Callable[[Array], None] = lambda weight: None,
    ) -> None:
        """`release` is told of each weight that was just packed, and can leave memory for now."""
        self.image = image
        self._run = driver().run
        self._library = Library(image.code, {step.routine for step in image.prepare + image.run})
        self._addresses = addresses = AddressTable(image, threads)
        self._steps = StepTable(image.run, self._library, addresses.places)
        setup = functools.partial(
            _setup, Measures(image.sizes), addresses, self._steps, Region.ARENA
        )
        self._setup = functools.lru_cache(_REMEMBERED_SIZES)(setup)
        self._weights = [weights[port.name] for port in image.weights]
        self._attached: Sequence[Array] = ()

        first_weight = addresses.places[len(image.slots)]
        first_input = first_weight + len(image.weights)
        self._first_word = _WORD_BYTES * (HEADER_WORDS + first_input)
        self._pass = _packer(len(image.inputs) + len(image.outputs))
        self._no_faults = struct.pack("q", NO_FAULT) * len(image.checks)

        measure, table = measure_at(image, _least(image)), np.zeros(addresses.places[-1], np.int64)
        table[first_weight:first_input] = [address(array) for array in self._weights]
        self._constants = allocated(addresses.place(Region.CONSTANTS, measure), table)
        faults = addresses.place(Region.FAULTS, measure)
        self._new_frame = functools.partial(Frame, table, faults)
        self._prepare(release)
        self._spare: list[Frame] = []
        self._frames = Frames(table, faults)
        self._idle = self._frames.idle

    @property
    def arena_bytes(self) -> int:
        """The memory for a call's values, which grows to fit the largest call so far."""
        return self._frames.largest_arena

    def arena_bytes_at(self, sizes: Sizes) -> int:
        """The memory that a call's values need at these sizes."""
        return self._addresses.place(Region.ARENA, measure_at(self.image, sizes)).size

    def attach(self, outputs: Sequence[Array]) -> None:
        """Use these arrays for the last outputs in every later call, which then leaves them out.

        Since all calls write to them, they take turns from then on.
        """
        frame = self._frames.keep_one()
        with frame.lock:
            self._attached = list(outputs)
            frame.table[len(frame.table) - len(outputs) :] = [address(each) for each in outputs]
            self._pass = _packer(len(self.image.inputs) + len(self.image.outputs) - len(outputs))

    def __call__(self, arrays: Sequence[Array], sizes: Sizes = ()) -> None:
        """Run once, on the inputs followed by the outputs."""
        self.run_at([address(array) for array in arrays], sizes)

    def run_at(self, addresses: Sequence[int], sizes: Sizes) -> None:
        """As a call, given where each array starts. Python's steps count in a small model."""
        try:
            own = frame = self._idle.pop()
        except IndexError:
            own, frame = self._frames.choose(None, self._setup(sizes))
        else:
            if frame.sizes != sizes:
                own, frame = self._frames.choose(own, self._setup(sizes))
        try:
            with frame.lock:
                if frame.sizes != sizes:
                    frame.set_up(self._setup(sizes))
                self._pass(frame.call, self._first_word, *addresses)
                if frame.pool and frame.pool.sleepers:
                    frame.pool.wake()
                if self._no_faults:
                    self._run_checked(frame, sizes, self._run)
                else:
                    self._run(frame.call)
        finally:
            self._idle.append(own)

    def take_frame(self, sizes: Sizes) -> Frame:
        """A frame for a call that runs in parts, which keeps its values until it is put back."""
        try:
            frame = self._spare.pop()
        except IndexError:
            frame = self._new_frame()
        if frame.sizes != sizes:
            frame.set_up(self._setup(sizes))
        return frame

    def put_back(self, frame: Frame) -> None:
        self._spare.append(frame)

    def repack(self) -> None:
        """Follow weights that have changed where they lie."""
        self._prepare(lambda weight: None)

    def rows_around(self, late: Container[str]) -> tuple[slice, slice]:
        """The rows before the first use of one of these ports, and the others."""
        image, parts = self.image, self._steps.parts
        ports = dict(enumerate(image.inputs + image.outputs, len(image.slots) + len(image.weights)))
        early = {port.name for port in image.outputs if port.name not in late}
        end = pause = parts[-1][1].stop if parts else 0
        for steps, rows in parts:
            names = {ports[n].name for step in steps for n in step.arrays if n in ports}
            if any(name in late for name in names):
                pause = min(pause, rows.start)
            if rows.start >= pause and not early.isdisjoint(names):
                raise ShapewrightError("E_INTERNAL", "an early output is written after the pause")
        return slice(0, pause), slice(pause, end)

    def run_rows(
        self, frame: Frame, addresses: Sequence[int], rows: slice, run: Callable[[Frame], Run]
    ) -> None:
        """A part of a call, in a frame from `take_frame`. `run` finds it threads and a driver."""
        assert frame.sizes is not None
        self._pass(frame.call, self._first_word, *addresses)
        frame.select(rows)
        if self._no_faults:
            self._run_checked(frame, frame.sizes, run(frame))
        else:
            run(frame)(frame.call)

    def profile(self, arrays: Sequence[Array], sizes: Sizes, repeats: int) -> list[Timing]:
        """The least seconds that each step, or each scan, takes in its place in a whole call."""
        self(arrays, sizes)
        parts, setup = self._steps.parts, self._setup(sizes)
        best = [float("inf")] * len(parts)
        own, frame = self._frames.choose(None, setup)
        try:
            with frame.lock:
                frame.set_up(setup)
                frame.sizes = None  # The next call must select all the rows again.
                self._pass(frame.call, self._first_word, *map(address, arrays))
                for _ in range(repeats):
                    for number, (_, rows) in enumerate(parts):
                        best[number] = min(best[number], self._run_part(frame, rows))
        finally:
            self._idle.append(own)
        return [Timing(steps, seconds) for (steps, _), seconds in zip(parts, best, strict=True)]

    def _prepare(self, release: Callable[[Array], None]) -> None:
        """Fill the constants, with the staging region in place of an arena."""
        frame, sizes = self._new_frame(), _least(self.image)
        steps = StepTable(self.image.prepare, self._library, self._addresses.places)
        measures = Measures(self.image.sizes)
        frame.set_up(_setup(measures, self._addresses, steps, Region.STAGING, sizes))
        weights = dict(enumerate(self._weights, len(self.image.slots)))
        for part, rows in steps.parts:
            self._run_part(frame, rows)
            for number in weights.keys() & {each for step in part for each in step.arrays}:
                release(weights[number])

    def _run_part(self, frame: Frame, rows: slice) -> float:
        """The seconds that these rows take."""
        frame.select(rows)
        if frame.pool:
            frame.pool.wake()
        start = time.perf_counter()
        self._run(frame.call)
        return time.perf_counter() - start

    def _run_checked(self, frame: Frame, sizes: Sizes, run: Run) -> None:
        frame.faults.fill(NO_FAULT)
        run(frame.call)
        if frame.faults.tobytes().startswith(self._no_faults):
            return
        for check, value in zip(self.image.checks, frame.faults.tolist(), strict=False):
            if value != NO_FAULT:
                rows = measure_at(self.image, sizes)(check.size)
                raise ShapewrightError(
                    "E_RUNTIME",
                    f"index {value} is outside a table of {rows} rows",
                    line=check.line,
                    fix=f"indices must lie in 0..{rows - 1}",
                )
