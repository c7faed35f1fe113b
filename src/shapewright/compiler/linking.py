"""Schedules each distinct kernel once, and lists the steps that call the routines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shapewright.compiler.arena import lifetimes, plan_slots
from shapewright.compiler.halos import zero_halos
from shapewright.compiler.kernels.formulas import Buffer, Role
from shapewright.compiler.kernels.kernel import (
    Axes,
    Item,
    Kernel,
    KernelProgram,
    Scan,
    buffers_in,
    extent,
    kernels_in,
    over_repeats,
    volume,
)
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.kernels.text import format_item, summarise
from shapewright.compiler.loops.proof import prove_in_bounds
from shapewright.compiler.loops.statements import Routine
from shapewright.compiler.options import Options
from shapewright.compiler.schedules.routines import arguments, schedule
from shapewright.dims import Size
from shapewright.runtime.image import Image, Port, Region, Step
from shapewright.runtime.image import Scan as ImageScan


@dataclass(frozen=True, slots=True)
class Linked:
    """An image that still lacks its code, and the routines to make that from."""

    image: Image
    routines: Mapping[str, Routine]


def link(
    program: KernelProgram,
    options: Options,
    scheduled: Callable[[str, Routine], None] = lambda name, routine: None,
) -> Linked:
    """`scheduled` is told of each routine as soon as it is ready."""
    layouts = program.layouts
    prepare = [item for item in program.items if _fills_constant(item)]
    run, zeroed = zero_halos([item for item in program.items if not _fills_constant(item)], layouts)
    in_call, at_load = lifetimes(run), lifetimes(prepare)
    assert not any(buffer.role.is_per_call for buffer in at_load), "there is no arena at load"
    passed = {buffer for item in _steps(run) for buffer in arguments(item, layouts)}
    spans = {
        Region.ARENA: {
            b: span for b, span in in_call.items() if b.role.is_per_call and b in passed
        },
        Region.CONSTANTS: {b: span for b, span in in_call.items() if b.role is Role.CONSTANT},
        Region.STAGING: {
            b: s for b, s in at_load.items() if b.role is Role.CONSTANT and b not in in_call
        },
        Region.FAULTS: {b: span for b, span in in_call.items() if b.role is Role.FAULTS},
    }
    slots = [slot for each in Region for slot in plan_slots(each, spans[each], layouts, zeroed)]
    ports = (program.weights, program.inputs, program.outputs)
    places = {buffer: number for number, (_, buffers) in enumerate(slots) for buffer in buffers}
    places |= {buffer: number for number, buffer in enumerate(sum(ports, ()), len(slots))}

    linker = _Linker(layouts, places, program.sizes, options, scheduled)
    weights, inputs, outputs = (
        tuple(Port(str(b.name), b.dtype.value, b.shape) for b in buffers) for buffers in ports
    )
    image = Image(
        (),
        program.sizes,
        tuple(slot for slot, _ in slots),
        weights,
        inputs,
        outputs,
        tuple(linker.steps(prepare)),
        tuple(linker.steps(run)),
        program.checks,
    )
    return Linked(image, dict(linker.routines.values()))


class _Linker:
    def __init__(
        self,
        layouts: Layouts,
        places: Mapping[Buffer, int],
        sizes: Axes,
        options: Options,
        scheduled: Callable[[str, Routine], None],
    ) -> None:
        self._scheduled = scheduled
        self.routines: dict[object, tuple[str, Routine]] = {}
        self._layouts, self._places, self._sizes, self._options = layouts, places, sizes, options

    def steps(
        self, items: Sequence[Item], counters: Axes = (), scans: tuple[ImageScan, ...] = ()
    ) -> Iterator[Step]:
        """`counters` are those of `scans`, which are around the items."""
        for number, item in enumerate(items):
            if isinstance(item, Scan):
                scan = ImageScan(number, extent(item.counter))
                yield from self.steps(item.body, (*counters, item.counter), (*scans, scan))
                continue
            name, routine = self._routine(item, counters)
            arrays = tuple(self._places[buffer] for buffer in arguments(item, self._layouts))
            line = next((kernel.line for kernel in kernels_in([item]) if kernel.line), None)
            tasks, label = extent(routine.task), summarise(item)
            yield Step(name, tasks, routine.work, arrays, label, _flops(item), line, scans)

    def _routine(self, item: Item, counters: Axes) -> tuple[str, Routine]:
        numbers = {buffer: number for number, buffer in enumerate(buffers_in(item))}
        kinds = [
            (b.dtype, self._layouts[b].size, b.data, b.role.is_per_thread and b.role)
            for b in numbers
        ]
        key = (format_item(item, lambda buffer: f"b{numbers[buffer]}"), counters, *kinds)
        if key not in self.routines:
            routine = schedule(item, self._layouts, counters, self._sizes, self._options)
            prove_in_bounds(routine)
            self.routines[key] = f"kernel{len(self.routines)}", routine
            self._scheduled(*self.routines[key])
        return self.routines[key]


def _fills_constant(item: Item) -> bool:
    return isinstance(item, Kernel) and item.target.buffer.role is Role.CONSTANT


def _steps(items: Sequence[Item]) -> Iterator[Item]:
    for item in items:
        yield from _steps(item.body) if isinstance(item, Scan) else (item,)


def _flops(item: Item) -> Size:
    """Those of its contractions, as they are done: Winograd's are fewer than the network's."""
    if isinstance(item, Kernel):
        return 2 * volume(item.axes + item.reduction_axes) if item.factors else 0
    return over_repeats(item, sum(map(_flops, item.body)))
