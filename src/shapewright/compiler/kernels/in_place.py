"""Lets an output overwrite an input, such as a parameter or a cache, without changing a result.

The output starts where the input does, and may be longer on its first axis. Only the part that
changes is written.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from shapewright.compiler.kernels.axes import cut_into_pieces, join_pages
from shapewright.compiler.kernels.formulas import Buffer, Element, Role, parts
from shapewright.compiler.kernels.kernel import (
    Item,
    Kernel,
    KernelProgram,
    buffers_in,
    kernels_in,
    new_axes,
)


def update_in_place(program: KernelProgram, sources: Mapping[str, str]) -> KernelProgram:
    """`sources` names the input for each such output. The result no longer has those inputs."""
    if not sources:
        return program
    inputs = {buffer.name: buffer for buffer in program.inputs}
    olds = {new: inputs[sources[str(new.name)]] for new in program.outputs if new.name in sources}
    while True:
        pieces = program.map(lambda kernel: _less_what_stays(kernel, olds))
        order = _after_readers(pieces.items, olds)
        if not isinstance(order, Buffer):
            break
        program = _through_a_copy(program, order)
    news = {old: new for new, old in olds.items()}
    kept = tuple(buffer for buffer in program.inputs if buffer not in news)
    return _renamed(replace(program, items=order, inputs=kept), news)


def _less_what_stays(kernel: Kernel, olds: Mapping[Buffer, Buffer]) -> Iterator[Kernel]:
    old = olds.get(kernel.target.buffer)
    for piece in cut_into_pieces(join_pages(kernel), always=True) if old else [kernel]:
        value = piece.value
        if not (
            isinstance(value, Element) and (value.buffer, value.index) == (old, piece.target.index)
        ):
            yield piece


def _after_readers(
    items: Sequence[Item], olds: Mapping[Buffer, Buffer]
) -> tuple[Item, ...] | Buffer:
    """The items, with each update put off until its old value is dead; or one that cannot be."""
    waits_for = dependencies(items)
    readers: dict[Buffer, set[int]] = defaultdict(set)
    for number, item in enumerate(items):
        for buffer in buffers_in(item):
            readers[buffer].add(number)
    updates: dict[int, Buffer] = {}
    for number, item in enumerate(items):
        if isinstance(item, Kernel) and (old := olds.get(item.target.buffer)):
            if reads_elsewhere(item, old):
                return item.target.buffer
            updates[number] = item.target.buffer
            waits_for[number] |= readers[old] - {number}
    order = list(_earliest_first(waits_for))
    if stuck := updates.keys() - order:
        return updates[min(stuck)]
    return tuple(items[number] for number in order)


def dependencies(items: Sequence[Item]) -> list[set[int]]:
    """For each item, the earlier ones that must stay before it."""
    writers: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = defaultdict(list)
    found = []
    for number, item in enumerate(items):
        touched = buffers_in(item)
        earlier = {writers[buffer] for buffer in touched if buffer in writers}
        for buffer in {kernel.target.buffer for kernel in kernels_in([item])}:
            earlier.update(readers.pop(buffer, ()))
            writers[buffer] = number
        for buffer in touched:
            readers[buffer].append(number)
        found.append(earlier)
    return found


def _earliest_first(waits_for: Sequence[set[int]]) -> Iterable[int]:
    followers = defaultdict(list)
    for number, earlier in enumerate(waits_for):
        for other in earlier:
            followers[other].append(number)
    waiting = [len(earlier) for earlier in waits_for]
    ready = [number for number, count in enumerate(waiting) if not count]
    while ready:
        yield (number := heapq.heappop(ready))
        for follower in followers[number]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)


def reads_elsewhere(kernel: Kernel, old: Buffer) -> bool:
    """Whether a point of the kernel might read what another has overwritten."""
    in_term = parts([kernel.reduction.term] if kernel.reduction else [])
    return any(
        read.buffer is old and (read.index != kernel.target.index or read in in_term)
        for read in kernel.reads
    )


def _through_a_copy(program: KernelProgram, output: Buffer) -> KernelProgram:
    """Compute `output` in scratch memory, and copy it over once everything else is done."""
    scratch = Buffer(Role.SCRATCH, output.dtype, output.shape)
    axes, index = new_axes("a", output.shape)
    copy = Kernel(axes, Element(output, index), Element(scratch, index))
    program = _renamed(program, {output: scratch})
    return replace(program, items=(*program.items, copy))


def _renamed(program: KernelProgram, buffers: Mapping[Buffer, Buffer]) -> KernelProgram:
    def moved(element: Element) -> Element:
        return Element(buffers.get(element.buffer, element.buffer), element.index)

    return program.map(lambda kernel: [kernel.with_elements(moved)])
