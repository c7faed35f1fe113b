"""One contestant's process. It answers each line of its input with a line of JSON."""

from __future__ import annotations

import ctypes
import gc
import json
import os
import re
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.cases import Case
from benchmarks.contestants import CONTESTANTS, is_peer
from benchmarks.entries import Entry
from benchmarks.workloads import all_workloads

TRIAL_SECONDS = 0.15
MIN_CALLS = 3

# Below this time a peer may do better without its thread pool, so it is tried that way too.
SMALL_SECONDS = 1e-3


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


def best_setting(name: str, case: Case, threads: int) -> tuple[str, Entry]:
    """The fastest setting that is right. Each is tried alone, since an idle pool may spin."""
    contestant = CONTESTANTS[case.workload.mode][name.partition("@")[0]]
    is_long = bool(case.workload.checkpoint)
    if not is_peer(name) or (is_long and len(list(contestant(case, threads))) == 1):
        label, build = next(contestant(case, threads))
        return label, build()
    trials, failure = [], None
    for count in dict.fromkeys((threads, 1)):
        if trials and min(trials)[1] > SMALL_SECONDS:
            break
        for label, build in contestant(case, count):
            try:
                trials.append((*_trial(build(), case), count, label))
            except Exception as error:  # Such as an opset that this peer lacks.
                failure = error
            gc.collect()
    if not trials:
        raise failure
    *_, count, label = min(trials)
    forget_peak_memory()  # A peer is not charged for the settings that it only tried.
    return f"{label}, threads={count}", dict(contestant(case, count))[label]()


def _trial(entry: Entry, case: Case) -> tuple[bool, float]:
    seconds = min(burst(entry.call, 0 if case.workload.checkpoint else TRIAL_SECONDS))
    return not case.error_of(entry.output()) < case.workload.tolerance, seconds


def forget_peak_memory() -> None:
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int:
    """The most bytes that this process has had resident, or 0 where Linux is not there to say."""
    return _status_bytes("VmHWM")


def resident_memory() -> int:
    """As `peak_memory`, but now, and without what the allocator keeps for later."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return _status_bytes("VmRSS")


def _status_bytes(key: str) -> int:
    with suppress(OSError):
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return 0


def serve(name: str, case: Case, threads: int) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print what they like.
    try:
        setting, entry = best_setting(name, case, threads)
        entry.call()
        gc.disable()
        print(json.dumps({"setting": setting}), file=replies)
        for line in sys.stdin:
            times = burst(entry.call, float(line))
            error = case.error_of(entry.output())
            reply = {"least": min(times), "median": statistics.median(times), "error": error}
            print(json.dumps(reply | {"peak_bytes": peak_memory()}), file=replies)
    except Exception:
        print(json.dumps({"failure": traceback.format_exc(limit=-4)}), file=replies)


if __name__ == "__main__":
    serve(sys.argv[1], Case(all_workloads()[sys.argv[2]], Path(sys.argv[3])), int(sys.argv[4]))
