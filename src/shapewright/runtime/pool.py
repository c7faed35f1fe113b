"""Worker threads, which spin in `driver.ll` while calls come and sleep in Python when they stop."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.resources import require_room_for_a_thread
from shapewright.runtime.cache import cached_image
from shapewright.runtime.library import Library
from shapewright.runtime.locks import new_lock
from shapewright.runtime.memory import address, allocate
from shapewright.runtime.system import YIELD_FUNCTION, system_function
from shapewright.runtime.target import host_features

# Waking a thread takes half as long as a small model's call, so workers wait this long first.
SPIN_SECONDS = 1e-3
_CALIBRATION_SPINS = 1000
_LINE_BYTES = 128
_HEADER_LINES = 4
_THREADS, _PATIENCE, _YIELD = range(3)
RUNNING_CALLS = _LINE_BYTES // 8

Run = Callable[["ctypes.Array[ctypes.c_int64]"], None]
"""Runs the rows of a `%Call`."""

_lock = new_lock()
_pools: dict[int, Pool] = {}


class Driver(NamedTuple):
    """The entry points of `driver.ll`. Both release the interpreter's lock."""

    library: Library
    run: Run
    serve: Callable[[int, int], None]


def driver() -> Driver:
    """The only one: a second would be dropped, and its code freed under whoever was running it."""
    with _lock:
        return _assembled_driver()


@functools.cache
def _assembled_driver() -> Driver:
    library = Library([cached_image("driver", _driver_code)], ["run", "serve", "join_team"])
    return Driver(
        library,
        ctypes.CFUNCTYPE(None)(library.address("run")),  # An array goes quicker with no conversion.
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("serve")),
    )


def _driver_code() -> bytes:
    from shapewright.runtime.machine import assemble

    on_x86 = "sse2" in host_features()
    pause = "@llvm.x86.sse2.pause()" if on_x86 else "@llvm.aarch64.isb(i32 15)"
    text = Path(__file__).with_name("driver.ll").read_text(encoding="utf-8")
    return assemble(text.replace("$PAUSE", f"call void {pause}"))


def pool_state(threads: int, patience: int = 0) -> NDArray[np.int64]:
    """A `%Pool`, whose workers leave after `patience` spins in which no call has run."""
    state = allocate((_HEADER_LINES + threads) * _LINE_BYTES).view(np.int64)
    state[[_THREADS, _PATIENCE, _YIELD]] = threads, patience, system_function(YIELD_FUNCTION)
    return state


class Pool:
    """`threads - 1` workers, which start at the first `wake`. The caller is thread 0."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._state = pool_state(threads)
        self.address = address(self._state)
        self._state[_PATIENCE] = self._calibrate()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def wake(self) -> None:
        """Rouse every worker that sleeps or is about to, without waiting for it."""
        while self.sleepers:
            try:
                rouse = self.sleepers.pop()
            except IndexError:  # Another thread took the last.
                return
            # If the system has no thread to give, the others steal that worker's chunks.
            with contextlib.suppress(RuntimeError, ShapewrightError):
                rouse()

    def _reset(self) -> None:
        self._state[_LINE_BYTES // self._state.itemsize :] = 0
        self.sleepers: list[Callable[[], None]] = [
            functools.partial(self._start, number) for number in range(1, self._threads)
        ]

    def _start(self, number: int) -> None:
        require_room_for_a_thread()
        name = f"shapewright-{number}"
        threading.Thread(target=self._work, args=(number,), name=name, daemon=True).start()

    def _work(self, number: int) -> None:
        serve, alarm = driver().serve, threading.Lock()
        alarm.acquire()
        while True:
            # Listed before it tires: after that it would wait for the interpreter's lock, which a
            # caller gives up only once it has looked for sleepers, and so miss that whole call.
            self.sleepers.append(alarm.release)
            serve(self.address, number)
            alarm.acquire()

    def _calibrate(self) -> int:
        """The spins in `SPIN_SECONDS`: a pause takes 10 to 150 cycles, depending on the CPU."""
        serve, timings = driver().serve, []
        self._state[_PATIENCE] = _CALIBRATION_SPINS
        for _ in range(3):
            start = time.perf_counter()
            serve(self.address, 0)
            timings.append(time.perf_counter() - start)
        return int(_CALIBRATION_SPINS * SPIN_SECONDS / min(timings))


def shared_pool(threads: int) -> Pool:
    """The pool of that size, which all models in this process use."""
    return _pools.get(threads) or _pools.setdefault(threads, Pool(threads))
