"""Times calls, and reads this process's memory."""

from __future__ import annotations

import ctypes
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

MIB = 2**20
BURST_SECONDS = 0.1
MIN_CALLS = 3


def burst(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call. The first, which wakes threads and fills caches, is left out.

    With no `seconds` there is only that one, for calls so long that waking does not count.
    """
    times, clock = [], time.perf_counter
    start = clock()
    call()
    if not seconds:
        return [clock() - start]
    end = clock() + seconds
    while True:
        start = clock()
        call()
        stop = clock()
        times.append(stop - start)
        if stop > end and len(times) >= MIN_CALLS:
            return times


def medians(rounds: Sequence[Mapping[str, Sequence[float]]]) -> dict[str, list[float]]:
    """The median of each of a contestant's figures."""
    return {
        name: [*map(statistics.median, zip(*(each[name] for each in rounds), strict=True))]
        for name in rounds[0]
    }


def peak_memory() -> int:
    """The most bytes that this process has had resident, or 0 where Linux is not there to say."""
    return _status_bytes("VmHWM")


def resident_memory() -> int:
    """As `peak_memory`, but now, and without what the allocator keeps for later."""
    _trim_heap()
    return _status_bytes("VmRSS")


def forget_peak_memory() -> None:
    _trim_heap()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _trim_heap() -> None:
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _status_bytes(key: str) -> int:
    with suppress(OSError):
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return 0
