"""Lets buffers that never live together use the same memory, by one plan for every run-time size.

Usually they take turns in a few slots, each as large as its largest buffer. Where that wastes much,
the largest buffers are stacked instead: each has a slot above just those that live beside it.
"""

from __future__ import annotations

import functools
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from shapewright.compiler.kernels.formulas import Buffer
from shapewright.compiler.kernels.kernel import Item, Scan, buffers_in
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.sizes import in_large_call
from shapewright.runtime.image import Region, Slot

Lifetime = tuple[int, int]

# Each stacked buffer must be placed again when the sizes change, and stacking is quadratic.
_MIN_SAVED_BYTES = 32 * 2**20
_MAX_STACKED = 128


def lifetimes(items: Sequence[Item]) -> dict[Buffer, Lifetime]:
    """The first and last step that needs each buffer."""
    spans: dict[Buffer, Lifetime] = {}
    scans: list[tuple[Lifetime, list[Buffer]]] = []

    def visit(block: Sequence[Item], step: int) -> int:
        for item in block:
            if isinstance(item, Scan):
                first, step = step, visit(item.body, step)
                scans.append(((first, step - 1), buffers_in(item)))
                continue
            for buffer in buffers_in(item):
                spans[buffer] = spans.get(buffer, (step, step))[0], step
            step += 1
        return step

    visit(items, 0)
    for (first, last), buffers in scans:
        for buffer in buffers:
            born, dies = spans[buffer]
            if born < first or dies > last:  # It must survive every iteration.
                spans[buffer] = min(born, first), max(dies, last)
    return spans


@dataclass(slots=True)
class _Tenants:
    buffers: list[Buffer] = field(default_factory=list)
    spans: list[Lifetime] = field(default_factory=list)

    def admit(self, buffer: Buffer, span: Lifetime) -> bool:
        at = bisect_left(self.spans, span)
        if (at and self.spans[at - 1][1] >= span[0]) or (
            self.spans[at:] and self.spans[at][0] <= span[1]
        ):
            return False
        self.buffers.append(buffer)
        self.spans.insert(at, span)
        return True


def plan_slots(
    region: Region, spans: Mapping[Buffer, Lifetime], layouts: Layouts, zeroed: Set[Buffer]
) -> list[tuple[Slot, list[Buffer]]]:
    """A region's slots in order, each with its buffers.

    A buffer whose halo is not `zeroed` in each call shares its slot only with buffers of the very
    same layout, which never write to the halo either.
    """
    sizes = {buffer: layouts[buffer].size * buffer.dtype.itemsize for buffer in spans}
    measure = functools.cache(in_large_call)
    large = {buffer: measure(size) for buffer, size in sizes.items()}
    buffers = sorted(spans, key=lambda buffer: -large[buffer])

    def keeps_halo(buffer: Buffer) -> bool:
        return bool(layouts[buffer].halo) and buffer not in zeroed

    def kind(buffer: Buffer) -> Hashable:
        if region not in (Region.ARENA, Region.STAGING):
            return buffer
        border = (buffer.dtype, buffer.shape, layouts[buffer]) if keeps_halo(buffer) else None
        return buffer.role.is_per_thread, border

    def total(groups: Iterable[list[Buffer]]) -> int:
        return sum(large[group[0]] for group in groups)

    def slot(group: list[Buffer], above: tuple[int, ...] | None = None) -> Slot:
        held = tuple(dict.fromkeys(sizes[buffer] for buffer in group))
        return Slot(region, held, group[0].role.is_per_thread, keeps_halo(group[0]), above)

    groups, stacked = _first_fit(buffers, spans, kind), {}
    if region is Region.ARENA and total(groups) > _MIN_SAVED_BYTES:
        free = [b for b in buffers if not (b.role.is_per_thread or keeps_halo(b))]
        stack, height = _stack(free[:_MAX_STACKED], spans, large)
        rest = _first_fit([buffer for buffer in buffers if buffer not in stack], spans, kind)
        if height + total(rest) + _MIN_SAVED_BYTES < total(groups):
            groups, stacked = rest, stack
    return [
        *((slot([buffer], above), [buffer]) for buffer, above in stacked.items()),
        *((slot(group), group) for group in groups),
    ]


def _first_fit(
    buffers: Sequence[Buffer], spans: Mapping[Buffer, Lifetime], kind: Callable[[Buffer], Hashable]
) -> list[list[Buffer]]:
    """Each takes the first slot of its kind that is free for its whole life."""
    kinds: dict[Hashable, list[_Tenants]] = {}
    for buffer in buffers:
        slots = kinds.setdefault(kind(buffer), [])
        if not any(slot.admit(buffer, spans[buffer]) for slot in slots):
            slots.append(_Tenants([buffer], [spans[buffer]]))
    return [slot.buffers for slots in kinds.values() for slot in slots]


def _stack(
    buffers: Sequence[Buffer], spans: Mapping[Buffer, Lifetime], sizes: Mapping[Buffer, int]
) -> tuple[dict[Buffer, tuple[int, ...]], int]:
    """Each takes the lowest gap that is free for its whole life.

    Gives them from the lowest up, each with its `Slot.above`, and the height of it all. Only this
    order is kept, so the offsets that follow from it are safe at any sizes.
    """

    def meet(first: Buffer, second: Buffer) -> bool:
        return spans[first][0] <= spans[second][1] and spans[second][0] <= spans[first][1]

    starts: dict[Buffer, int] = {}
    order: list[Buffer] = []
    for buffer in buffers:
        start = 0
        for other in (each for each in order if meet(each, buffer)):
            if start + sizes[buffer] <= starts[other]:
                break
            start = max(start, starts[other] + sizes[other])
        starts[buffer] = start
        insort(order, buffer, key=starts.__getitem__)
    above = {
        buffer: tuple(at - lower for lower in range(at) if meet(order[lower], buffer))
        for at, buffer in enumerate(order)
    }
    return above, max((starts[buffer] + sizes[buffer] for buffer in order), default=0)
