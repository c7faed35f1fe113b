"""How much of the machine this process may use, and the refusal of what would not fit."""

from __future__ import annotations

import functools
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, cast

from shapewright.diagnostics.errors import ShapewrightError

Function = TypeVar("Function", bound=Callable[..., Any])

_THREAD_BYTES = 32 * 2**20  # A stack is usually 8 MiB.
_ROOT = Path("/")
# Asking reads several files, which would outweigh the work on anything smaller.
_MIN_CHECKED_BYTES = 16 * 2**20
# Up to here hyperthreads count as cores. A small virtual machine's topology is often made up.
_FEW_CORES = 8
_COUNTED_BY = {"RLIMIT_AS": "VmSize", "RLIMIT_DATA": "VmData"}
_RAISE_THE_LIMIT = "let the process have more memory (see ulimit -v and -d)"


def available_cores() -> int:
    """The cores that this process can keep busy, given its affinity and its cgroups' quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_cpu_quotas()])


def machine_cores() -> int:
    """The cores of this machine, or of this container: the same for every process in it.

    Hyperthreads share their core's vector units, so on a large machine they do not count.
    """
    names = "cpuset.cpus.effective", "cpuset.effective_cpus"
    sets = (_listed_cpus(group / name) for group in _cgroups("cpuset") for name in names)
    cpus = min(filter(None, sets), key=len, default=range(os.cpu_count() or 1))
    cores = min([len(cpus), *_cpu_quotas()])
    if cores <= _FEW_CORES:
        return cores
    folder = _ROOT / "sys/devices/system/cpu"
    physical = {
        min(_listed_cpus(folder / f"cpu{cpu}/topology/thread_siblings_list"), default=cpu)
        for cpu in cpus
    }
    return min(cores, max(_FEW_CORES, len(physical)))


def available_memory() -> int | None:
    """The bytes that this process could still get if it were alone; None if there is no telling.

    What other processes hold is not counted, since they may give it back.
    """
    swap = _kibibytes(_ROOT / "proc/meminfo", "SwapTotal")
    limits = [
        limit
        for group in _cgroups("memory")
        for limit in _numbers(group, "memory.max", "memory.limit_in_bytes")
    ]
    if "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ()):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    held = _kibibytes(_ROOT / "proc/self/status", "RssAnon", "VmSwap")
    rooms = [max(0, min(limits) + swap - held)] if limits else []
    return min(rooms + _rooms_under_ulimits("RLIMIT_AS", "RLIMIT_DATA"), default=None)


def has_room(size: int, promised: int) -> bool:
    """Whether `size` more bytes fit, beside those that are promised to others."""
    available = available_memory() if size >= _MIN_CHECKED_BYTES else None
    return available is None or size + promised <= available


def require_memory(size: int, what: str, fix: str) -> None:
    """Refuse `size` more bytes. The system would grant them, and kill the process on their use."""
    if size >= _MIN_CHECKED_BYTES:
        available = available_memory()
        if available is not None and size > available:
            raise out_of_memory(size, what, fix, available)


def require_room_for_a_thread() -> None:
    """Python would wait for ever on a thread that gets its stack, and then no more memory."""
    require_address_space(_THREAD_BYTES, "a thread")


def require_address_space(size: int, what: str, *, is_file: bool = False) -> None:
    """Refuse what `ulimit` would, before a library fails obscurely or ends the process.

    A file that is mapped to be read is not data, so only `ulimit -v` counts it.
    """
    rooms = _rooms_under_ulimits("RLIMIT_AS", *([] if is_file else ["RLIMIT_DATA"]))
    if rooms and size > min(rooms):
        raise out_of_memory(size, what, _RAISE_THE_LIMIT, min(rooms))


def coding_memory_errors(what: str) -> Callable[[Function], Function]:
    """For the allocations of a public function that are too many or too small to check first."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def coded(*arguments: Any, **named: Any) -> Any:
            try:
                return function(*arguments, **named)
            except MemoryError as error:
                raise ran_out_of_memory(what, error) from None

        return cast(Function, coded)

    return decorate


def ran_out_of_memory(what: str, error: MemoryError) -> ShapewrightError:
    traceback.clear_frames(error.__traceback__)  # Whoever handles this needs the memory back.
    fix = f"use a smaller batch or network, or {_RAISE_THE_LIMIT}"
    detail = f": {error}" if str(error) else ""
    return ShapewrightError("E_RESOURCE", f"{what} ran out of memory{detail}", fix=fix)


def out_of_memory(size: int, what: str, fix: str, available: int | None = None) -> ShapewrightError:
    room = "is not available" if available is None else f"is more than the {_shown(available)} left"
    return ShapewrightError(
        "E_RESOURCE", f"{what} would take {_shown(size)} of memory, which {room}", fix=fix
    )


def read_words(path: Path) -> list[str]:
    """The words in a file that only some systems have."""
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def _rooms_under_ulimits(*names: str) -> list[int]:
    """The bytes that each of these limits leaves, if it is set. They count untouched pages too."""
    if sys.platform != "linux":  # Elsewhere they are missing, or not enforced.
        return []
    import resource

    limits = {name: resource.getrlimit(getattr(resource, name))[0] for name in names}
    return [
        max(0, limit - _kibibytes(_ROOT / "proc/self/status", _COUNTED_BY[name]))
        for name, limit in limits.items()
        if limit != resource.RLIM_INFINITY
    ]


def _cpu_quotas() -> Iterator[int]:
    for group in _cgroups("cpu"):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            yield math.ceil(quota[0] / quota[1])


def _listed_cpus(path: Path) -> Sequence[int]:
    """From a list such as `0-3,8`."""
    spans = (span.split("-") for word in read_words(path) for span in word.split(","))
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those around it, in either version."""
    for line in read_words(_ROOT / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if path and (not controllers or controller in controllers.split(",")):
            own = PurePosixPath(path.lstrip("/"))
            for group in own, *own.parents:
                yield _ROOT / "sys/fs/cgroup" / (controllers and controller) / group


def _numbers(folder: Path, *names: str) -> list[int]:
    """A limit that is not set reads as `max` or -1."""
    return [int(word) for name in names for word in read_words(folder / name) if word.isdigit()]


def _kibibytes(path: Path, *fields: str) -> int:
    words = read_words(path)
    return 1024 * sum(int(words[words.index(f"{f}:") + 1]) for f in fields if f"{f}:" in words)


def _shown(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
