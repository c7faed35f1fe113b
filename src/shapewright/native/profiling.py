"""Times the kernels of a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from shapewright.ir.arrays import Array
from shapewright.native.dispatch import Call
from shapewright.runtime.executable import measure_at


class KernelTiming(NamedTuple):
    """What one kernel, or one scan, takes within a call."""

    label: str
    line: int | None
    flops: int
    seconds: float


def kernel_timings(call: Call, arrays: Sequence[Array], repeats: int) -> list[KernelTiming]:
    """The least time that each kernel of a call takes, in running order."""
    executable, sizes = call.executable, call.sizes
    if executable is None:
        return []
    measure, timings = measure_at(executable.image, sizes), []
    for steps, seconds in executable.profile(arrays, sizes, repeats):
        last = steps[-1]
        turns = last.scans and measure(last.scans[0].iterations)
        label = f"scan {turns}x{len(steps)}" if last.scans else last.label
        flops = sum(measure(step.flops * step.runs) for step in steps)
        timings.append(KernelTiming(label, last.line, flops, seconds))
    return timings
