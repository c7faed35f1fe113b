"""Times contestants in alternating bursts, each in its own process, with the others stopped."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from benchmarks.cases import Case
from benchmarks.commits import source_at
from benchmarks.contestants import is_peer
from benchmarks.processes import Process, Reply
from benchmarks.workloads import Workload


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
    """One contestant's process, and what it has replied."""

    def __init__(self, name: str, case: Case, threads: int) -> None:
        arguments = [name, case.workload.id, str(case.folder), str(threads)]
        # NumPy's own pool would spin beside the contestant's, unless NumPy is the contestant.
        pools = {
            "OMP_NUM_THREADS": str(threads if is_peer(name) else 1),
            "OPENBLAS_NUM_THREADS": str(threads if name == "numpy" else 1),
        }
        commit = name.partition("@")[2]
        source = {"PYTHONPATH": str(source_at(commit))} if commit else {}
        self._process = Process("benchmarks.worker", arguments, pools | source)
        self._tolerance = case.workload.tolerance
        self._replies: list[Reply] = []

    def listen(self) -> None:
        self._replies.append(self._process.listen())

    def run_burst(self, seconds: float) -> None:
        if "failure" not in self._replies[-1]:
            self._replies.append(self._process.ask(seconds))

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
        self._process.close()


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
