"""Tells one CPU from another. On Linux that needs no LLVM, which takes 40 MiB to load."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from pathlib import Path

import llvmlite
import numpy as np

_CPU_INFO = Path("/proc/cpuinfo")
_FEATURES = ("flags", "Features")  # of x86 and of Arm
_MODEL = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")


@functools.cache
def host_identity() -> str:
    """Everything about this process that decides whether object code may run in it."""
    if cpu := _first_cpu():
        # An emulator may show its host's description, but NumPy asks the CPU itself.
        return f"{llvmlite.__version__} {cpu} {np.show_config('dicts').get('SIMD Extensions')}"
    from shapewright.runtime.machine import cpu_description

    return f"{llvmlite.__version__} {cpu_description()}"


def _first_cpu() -> list[str]:
    """Its model and features as Linux lists them, or nothing."""
    fields = {}
    if sys.platform == "linux":
        with contextlib.suppress(OSError), _CPU_INFO.open(errors="replace") as lines:
            for line in itertools.takewhile(str.strip, lines):
                fields[line.partition(":")[0].strip()] = line
    if fields.keys().isdisjoint(_FEATURES):
        return []
    return [fields.get(name, "") for name in _MODEL + _FEATURES]
