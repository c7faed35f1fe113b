"""A model of the speed-up that a program's steps allow on many cores. Nothing is run or timed.

It counts instructions, idle cores and barriers. It knows nothing of memory's bandwidth, so a real
machine does worse.
"""

from __future__ import annotations

import functools
import heapq
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from shapewright import dims
from shapewright.compiler import costs
from shapewright.compiler.options import Options
from shapewright.compiler.pipeline import to_loops
from shapewright.ir.program import Program
from shapewright.runtime.chunks import chunks_for


class StepCost(NamedTuple):
    """All runs of the steps that have one routine and one source line. Costs are in slots."""

    label: str
    line: int | None
    runs: int
    tasks: int
    threads: int  # that take part
    work: int
    span: float  # from start to finish, barriers included


class Scaling(NamedTuple):
    cores: int
    serial_work: int  # of the code that is planned for one core
    steps: list[StepCost]  # those that keep the cores waiting longest come first

    @property
    def span(self) -> float:
        return sum(step.span for step in self.steps)

    @property
    def speed_up(self) -> float:
        return self.serial_work / self.span if self.span else 1.0


def model_scaling(
    program: Program, options: Options, cores: int, in_place: Mapping[str, str] = {}
) -> Scaling:
    """Code planned for `cores` cores and threads against code for one, at the typical sizes."""
    alone, steps = (_step_costs(program, options, count, in_place) for count in (1, cores))
    steps.sort(key=lambda step: step.work / cores - step.span)
    return Scaling(cores, sum(step.work for step in alone), steps)


def _step_costs(
    program: Program, options: Options, cores: int, in_place: Mapping[str, str]
) -> list[StepCost]:
    options = replace(options, target=replace(options.target, cores=cores), threads=cores)
    found: dict[tuple[str, int | None], StepCost] = {}
    for step in to_loops(program, options, in_place).image.run:
        tasks, work, runs = (dims.typical(each) for each in (step.tasks, step.work, step.runs))
        chunks = max(1, min(tasks, chunks_for(work, cores)))
        threads = min(chunks, cores)
        span = work * _busiest(tasks, chunks, threads) + costs.barrier(threads, options)
        if earlier := found.get((step.routine, step.line)):
            runs += earlier.runs
        found[step.routine, step.line] = StepCost(
            step.label, step.line, runs, tasks, threads, runs * work, runs * span
        )
    return list(found.values())


@functools.lru_cache(maxsize=1024)
def _busiest(tasks: int, chunks: int, threads: int) -> float:
    """The busiest thread's fraction of equal tasks, if each chunk goes to the first one free."""
    loads = [0] * threads
    for chunk in range(chunks):
        heapq.heapreplace(loads, loads[0] + (chunk + 1) * tasks // chunks - chunk * tasks // chunks)
    return max(loads) / max(1, tasks)
