"""The machine as data: what schedules need to know, and how much of it this process may use."""

from __future__ import annotations

import functools
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

from shapewright.runtime.machine import host_features

KIB = 1024
CACHE_LINE = 64
_MAX_PLANNED_CORES = 8


@dataclass(frozen=True, slots=True)
class Target:
    """What schedules are tuned for. Any target's code is correct on any host."""

    name: str
    vector_bytes: int
    registers: int
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    cores: int = 2  # Work is cut for this many, however many threads a model is given.


TARGETS = {
    target.name: target
    for target in (
        Target("sse", vector_bytes=16, registers=16, l2_bytes=256 * KIB),
        Target("avx2", vector_bytes=32, registers=16),
        Target("avx512", vector_bytes=64, registers=32, l2_bytes=1024 * KIB),
        Target("neon", vector_bytes=16, registers=32, l1_bytes=64 * KIB, l2_bytes=1024 * KIB),
    )
}


@functools.cache
def host_target() -> Target:
    """The target that describes this machine."""
    features = host_features()
    if "avx512f" in features:
        target = TARGETS["avx512"]
    elif "avx" in features:
        target = TARGETS["avx2"]
    else:
        target = TARGETS["sse" if "sse2" in features else "neon"]
    sizes = _data_cache_sizes()
    return replace(
        target,
        l1_bytes=sizes.get(1, target.l1_bytes),
        l2_bytes=sizes.get(2, target.l2_bytes),
        cores=min(os.cpu_count() or 1, _MAX_PLANNED_CORES),
    )


def available_cores() -> int:
    """The cores that this process can keep busy, given its affinity and its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _cgroup_cores() or cores or 1)


def _data_cache_sizes() -> dict[int, int]:
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        kind, level, size = (_words(cache / name) for name in ("type", "level", "size"))
        if kind != ["Instruction"] and level and size and size[0].endswith("K"):
            sizes[int(level[0])] = int(size[0][:-1]) * KIB
    return {level: size for level, size in sizes.items() if size}


def _cgroup_cores(root: Path = Path("/sys/fs/cgroup")) -> int | None:
    limit = _words(root / "cpu.max") or [
        *_words(root / "cpu/cpu.cfs_quota_us"),
        *_words(root / "cpu/cpu.cfs_period_us"),
    ]
    if len(limit) == 2 and limit[0].isdigit():
        return math.ceil(int(limit[0]) / int(limit[1]))
    return None


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
