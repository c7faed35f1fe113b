"""One contestant's process. It answers each line of its input with a line of JSON."""

from __future__ import annotations

import gc
import statistics
import sys
import traceback
from pathlib import Path

from benchmarks.cases import Case
from benchmarks.contestants import CONTESTANTS, is_peer
from benchmarks.entries import Entry
from benchmarks.measuring import burst, forget_peak_memory, peak_memory
from benchmarks.processes import replier
from benchmarks.workloads import all_workloads

TRIAL_SECONDS = 0.15

# Below this time a peer may do better without its thread pool, so it is tried that way too.
SMALL_SECONDS = 1e-3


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


def serve(name: str, case: Case, threads: int) -> None:
    reply = replier()
    try:
        setting, entry = best_setting(name, case, threads)
        entry.call()
        gc.disable()
        reply({"setting": setting})
        for line in sys.stdin:
            times = burst(entry.call, float(line))
            error = case.error_of(entry.output())
            figures = {"least": min(times), "median": statistics.median(times), "error": error}
            reply(figures | {"peak_bytes": peak_memory()})
    except Exception:
        reply({"failure": traceback.format_exc(limit=-4)})


if __name__ == "__main__":
    serve(sys.argv[1], Case(all_workloads()[sys.argv[2]], Path(sys.argv[3])), int(sys.argv[4]))
