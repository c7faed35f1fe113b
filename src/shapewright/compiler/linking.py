"""Schedules each distinct kernel once, and lists the steps that call the routines."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapewright.compiler.arena import lifetimes, plan_slots
from shapewright.compiler.halos import zero_halos
from shapewright.compiler.kernels.formulas import Buffer, Role
from shapewright.compiler.kernels.kernel import (
    Axes,
    Band,
    Case,
    Item,
    Kernel,
    KernelProgram,
    Scan,
    buffers_in,
    extent,
    fills_constant,
    kernels_in,
    over_repeats,
    volume,
)
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.kernels.repeats import pattern_of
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


class Callee(NamedTuple):
    """What a step must know of its routine."""

    name: str
    tasks: Size
    work: Size

    @staticmethod
    def of(name: str, routine: Routine) -> Callee:
        return Callee(name, extent(routine.task), routine.work)


Define = Callable[[str, Callable[[], Routine]], Callee]
"""Provides a routine, given a text that describes it in full, and a way to schedule it."""


def link(program: KernelProgram, options: Options) -> Linked:
    routines: dict[str, Routine] = {}

    def define(_: str, scheduled: Callable[[], Routine]) -> Callee:
        name = f"kernel{len(routines)}"
        routines[name] = scheduled()
        return Callee.of(name, routines[name])

    return Linked(link_steps(program, options, define), routines)


def link_steps(program: KernelProgram, options: Options, define: Define) -> Image:
    """An image that lacks its code. `define` is called once for each distinct routine."""
    layouts = program.layouts
    prepare = [item for item in program.items if fills_constant(item)]
    run, zeroed = zero_halos([item for item in program.items if not fills_constant(item)], layouts)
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

    linker = _Linker(layouts, places, program.sizes, options, define)
    weights, inputs, outputs = (
        tuple(Port(str(b.name), b.dtype.value, b.shape) for b in buffers) for buffers in ports
    )
    return Image(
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


class _Summary(NamedTuple):
    callee: Callee
    label: str
    flops: Size


class _Linker:
    def __init__(
        self,
        layouts: Layouts,
        places: Mapping[Buffer, int],
        sizes: Axes,
        options: Options,
        define: Define,
    ) -> None:
        self._define = define
        self._by_text: dict[str, Callee] = {}
        self._by_pattern: dict[Hashable, _Summary] = {}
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
            callee, label, flops = self._summary(item, counters)
            arrays = tuple(self._places[buffer] for buffer in arguments(item, self._layouts))
            line = next((kernel.line for kernel in kernels_in([item]) if kernel.line), None)
            yield Step(*callee, arrays, label, flops, line, scans)

    def _summary(self, item: Item, counters: Axes) -> _Summary:
        """Patterns are quick to compare. Texts find more that is alike, and can be stored."""
        pattern, buffers = pattern_of(list(kernels_in([item])))
        key = pattern, _outline(item), counters, *(self._layouts[b].size for b in buffers)
        if key not in self._by_pattern:
            callee = self._callee(item, counters)
            self._by_pattern[key] = _Summary(callee, summarise(item), _flops(item))
        return self._by_pattern[key]

    def _callee(self, item: Item, counters: Axes) -> Callee:
        def scheduled() -> Routine:
            routine = schedule(item, self._layouts, counters, self._sizes, self._options)
            prove_in_bounds(routine)
            return routine

        numbers = {buffer: number for number, buffer in enumerate(buffers_in(item))}
        kinds = [
            (b.dtype, self._layouts[b].size, b.data, b.role.is_per_thread and b.role)
            for b in numbers
        ]
        facts = kinds, fills_constant(item), counters, self._sizes, self._options
        text = f"{format_item(item, lambda buffer: f'b{numbers[buffer]}')}\n{facts}"
        if text not in self._by_text:
            self._by_text[text] = self._define(text, scheduled)
        return self._by_text[text]


def _outline(item: Item) -> Hashable:
    """The loops around an item's kernels. A hand-written loop is like no other."""
    if isinstance(item, Band):
        return item.counters, *map(_outline, item.body)
    if isinstance(item, Case):
        return item.counter, item.position, *map(_outline, item.body)
    return None if isinstance(item, Kernel) else item


def _steps(items: Sequence[Item]) -> Iterator[Item]:
    for item in items:
        yield from _steps(item.body) if isinstance(item, Scan) else (item,)


def _flops(item: Item) -> Size:
    """Those of its contractions, as they are done: Winograd's are fewer than the network's."""
    if isinstance(item, Kernel):
        return 2 * item.group * volume(item.axes + item.step_axes) if item.factors else 0
    return over_repeats(item, sum(map(_flops, item.body)))
