"""Gives each buffer a slot of memory, which it shares with buffers that never live beside it.

A slot is as large as its largest buffer, so one plan serves every run-time size.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from shapewright.compiler.kernels.formulas import Buffer
from shapewright.compiler.kernels.kernel import Item, Scan, buffers_in
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.sizes import in_large_call
from shapewright.dims import Size
from shapewright.runtime.image import Region, Slot

Lifetime = tuple[int, int]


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
    """The largest buffers choose first, and take the first slot that is free for their whole life.

    A buffer whose halo is not `zeroed` in each call shares its slot only with buffers of the very
    same layout, which never write to the halo either.
    """

    def size(buffer: Buffer) -> Size:
        return layouts[buffer].size * buffer.dtype.itemsize

    def keeps_halo(buffer: Buffer) -> bool:
        return bool(layouts[buffer].halo) and buffer not in zeroed

    kinds: dict[Hashable, list[_Tenants]] = {}
    for buffer in sorted(spans, key=lambda buffer: -in_large_call(size(buffer))):
        border = (buffer.dtype, buffer.shape, layouts[buffer]) if keeps_halo(buffer) else None
        slots = kinds.setdefault((buffer.role.is_per_thread, border), [])
        shared = region in (Region.ARENA, Region.STAGING)
        if not (shared and any(slot.admit(buffer, spans[buffer]) for slot in slots)):
            slots.append(_Tenants([buffer], [spans[buffer]]))
    return [
        (
            Slot(
                region,
                tuple(dict.fromkeys(map(size, slot.buffers))),
                per_thread=slot.buffers[0].role.is_per_thread,
                has_halo=keeps_halo(slot.buffers[0]),
            ),
            slot.buffers,
        )
        for slots in kinds.values()
        for slot in slots
    ]
