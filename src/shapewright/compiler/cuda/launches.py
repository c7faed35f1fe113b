"""What the host launches, in order, and where each buffer and alloc lies meanwhile."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from shapewright.compiler.cuda.form import axis_of, kernel_form
from shapewright.dims import ceil_div
from shapewright.ir.accesses import Access, accesses, length_of
from shapewright.ir.format.verifier.axes import THREADS_PER_ITERATION
from shapewright.ir.format.verifier.races import slice_size
from shapewright.ir.nodes import Node, Op
from shapewright.ir.program import Loop, Program, written_in

_ZEROING_BLOCK = 256


@dataclass(frozen=True, slots=True)
class Launch:
    """One kernel. In a device loop it takes the device's number after its `arguments`."""

    name: str
    grid: int
    block: int
    arguments: tuple[Node, ...]
    loop: Loop | None  # None if it only zeroes its argument
    per_thread: Mapping[Node, int]
    """The size of each thread's slice, for those private allocs that need no shared memory."""


class Part(NamedTuple):
    """What each device holds of a buffer: `length` elements, which are its shard or the whole."""

    storage: Node
    length: int
    is_shard: bool
    is_written: bool

    @property
    def bytes(self) -> int:
        return self.length * self.storage.dtype.itemsize


@dataclass(frozen=True, slots=True)
class DeviceLoop:
    counter: Node
    devices: int
    parts: tuple[Part, ...]
    launches: tuple[Launch, ...]


@dataclass(frozen=True, slots=True)
class Launches:
    buffers: tuple[Node, ...]
    scratch: tuple[Node, ...]  # the allocs that several kernels touch, which lie on device 0
    steps: tuple[Launch | DeviceLoop, ...]

    @property
    def names(self) -> dict[Node, str]:
        return {
            storage: f"{letter}{number}"
            for letter, storages in (("b", self.buffers), ("g", self.scratch))
            for number, storage in enumerate(storages)
        }

    def kernels(self) -> Iterator[tuple[Launch, DeviceLoop | None]]:
        for step in self.steps:
            if isinstance(step, Launch):
                yield step, None
            else:
                yield from ((launch, step) for launch in step.launches)


def plan_launches(program: Program) -> Launches:
    """Raises unless the program has kernel form."""
    names = (f"kernel{number}" for number in itertools.count())
    loops, steps = kernel_form(program), list[Launch | DeviceLoop]()
    for loop in loops:
        grids = [loop] if axis_of(loop) == "global" else loop.body
        launches = [_launch(next(names), g) for g in grids if isinstance(g, Loop) and _count(g) > 0]
        if axis_of(loop) == "global":
            steps += launches
        elif launches:
            steps.append(_device_loop(loop, tuple(launches)))
    plan = Launches(program.buffers, (), tuple(steps))
    used = dict.fromkeys(storage for launch, _ in plan.kernels() for storage in launch.arguments)
    scratch = tuple(storage for storage in used if storage.op is Op.ALLOC)
    zeroing = [
        Launch(
            next(names),
            ceil_div(length_of(each), _ZEROING_BLOCK),
            _ZEROING_BLOCK,
            (each,),
            None,
            {},
        )
        for each in scratch
    ]
    return Launches(program.buffers, scratch, (*zeroing, *steps))


def _launch(name: str, grid: Loop) -> Launch:
    touching: dict[Node, list[tuple[Loop | None, Access]]] = defaultdict(list)
    for phase, access in _accesses(grid, None):
        touching[access.storage].append((phase, access))
    per_thread = {}
    for alloc in grid.private:
        sizes = {
            slice_size(phase.counter, access) if phase and axis_of(phase) == "local" else None
            for phase, access in touching[alloc]
        }
        if len(sizes) == 1 and (size := sizes.pop()):
            per_thread[alloc] = size
    first = next(phase for uses in touching.values() for phase, _ in uses if phase)
    block = _count(first) * THREADS_PER_ITERATION[axis_of(first)]
    arguments = tuple(storage for storage in touching if storage not in grid.private)
    return Launch(name, _count(grid), block, arguments, grid, per_thread)


def _device_loop(loop: Loop, launches: tuple[Launch, ...]) -> DeviceLoop:
    sizes: dict[Node, set[int | None]] = defaultdict(set)
    for _, access in _accesses(loop, None):
        sizes[access.storage].add(slice_size(loop.counter, access))
    written, parts = written_in(loop.body), []
    for storage in dict.fromkeys(each for launch in launches for each in launch.arguments):
        shard = sizes[storage].pop() if len(sizes[storage]) == 1 else None
        parts.append(Part(storage, shard or length_of(storage), bool(shard), storage in written))
    return DeviceLoop(loop.counter, _count(loop), tuple(parts), launches)


def _accesses(loop: Loop, phase: Loop | None) -> Iterator[tuple[Loop | None, Access]]:
    """Each access, with the `local` or `warp` loop around it."""
    for item in loop.body:
        if isinstance(item, Loop):
            yield from _accesses(item, item if axis_of(item) in THREADS_PER_ITERATION else phase)
        else:
            yield from ((phase, access) for access in accesses(item))


def _count(loop: Loop) -> int:
    return int(loop.counter.operands[0].attrs["value"])
