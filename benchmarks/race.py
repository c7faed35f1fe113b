"""Times contestants in alternating bursts, each in its own process, with the others stopped."""

from __future__ import annotations

import json
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

from benchmarks.cases import Case
from benchmarks.commits import source_at
from benchmarks.contestants import is_peer
from benchmarks.workloads import HERE, Workload

_ENVIRONMENT = {
    # glibc would hand PyTorch's freed tensors back to the kernel, and fault them in on each call.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
}


@dataclass(frozen=True)
class Score:
    """One contestant's seconds per call and its relative error, or why it has none."""

    least: float = float("inf")
    median: float = float("inf")
    error: float = float("inf")
    setting: str = ""
    peak_bytes: int = 0
    failure: str | None = None
    tolerance: float = Workload.tolerance

    @property
    def counts(self) -> bool:
        return self.error < self.tolerance


class _Runner:
    """A worker process that runs only while it is being asked something."""

    def __init__(self, name: str, case: Case, threads: int) -> None:
        arguments = [name, case.workload.id, str(case.folder), str(threads)]
        # NumPy's own pool would spin beside the contestant's, unless NumPy is the contestant.
        pools = {
            "OMP_NUM_THREADS": str(threads if is_peer(name) else 1),
            "OPENBLAS_NUM_THREADS": str(threads if name == "numpy" else 1),
        }
        commit = name.partition("@")[2]
        source = {"PYTHONPATH": str(source_at(commit))} if commit else {}
        # In a group of its own, a stopped worker is hung up on if this process dies.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=HERE.parent,
            env=os.environ | _ENVIRONMENT | pools | source,
            text=True,
            process_group=0,
        )
        self._tolerance = case.workload.tolerance
        self._replies: list[dict[str, Any]] = []

    def listen(self) -> None:
        if line := self._process.stdout.readline():
            self._replies.append(json.loads(line))
            self._process.send_signal(signal.SIGSTOP)
        else:
            self._replies.append({"failure": f"the process ended with {self._process.wait()}"})

    def run_burst(self, seconds: float) -> None:
        if "failure" not in self._replies[-1]:
            self._process.send_signal(signal.SIGCONT)
            with suppress(BrokenPipeError):
                print(seconds, file=self._process.stdin, flush=True)
            self.listen()

    def score(self) -> Score:
        if "failure" in self._replies[-1]:
            return Score(failure=self._replies[-1]["failure"])
        ready, *bursts = self._replies
        errors = [burst["error"] for burst in bursts]
        return Score(
            min(burst["least"] for burst in bursts),
            statistics.median(burst["median"] for burst in bursts),
            max(error if error == error else float("inf") for error in errors),
            ready["setting"],
            bursts[-1]["peak_bytes"],
            tolerance=self._tolerance,
        )

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def race(
    case: Case, names: Sequence[str], threads: int, rounds: int, seconds: float
) -> dict[str, Score]:
    """Each contestant's score over `rounds` bursts of `seconds`."""
    with ExitStack() as stack:
        runners = {}
        for name in names:
            runners[name] = stack.enter_context(closing(_Runner(name, case, threads)))
            runners[name].listen()
        for _ in range(rounds):
            for runner in runners.values():
                runner.run_burst(seconds)
        return {name: runner.score() for name, runner in runners.items()}
