"""Schedules each distinct kernel once, and lists the steps that call the routines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shapewright.compiler.arena import lifetimes, line_up, plan_arena
from shapewright.compiler.kernels.formulas import Buffer, Role
from shapewright.compiler.kernels.kernel import (
    Item,
    Kernel,
    KernelProgram,
    Nest,
    Scan,
    buffers_in,
    extent,
    volume,
)
from shapewright.compiler.kernels.text import format_item
from shapewright.compiler.layout import Layout
from shapewright.compiler.layout.packing import PACKED
from shapewright.compiler.loops.proof import prove_in_bounds
from shapewright.compiler.loops.statements import Routine
from shapewright.compiler.options import Options
from shapewright.compiler.schedules.routines import arguments, schedule
from shapewright.dims import Symbol
from shapewright.runtime.image import Image, Port, Region, Step

_PER_CALL = (Role.SCRATCH, Role.LOCAL)


@dataclass(frozen=True, slots=True)
class Module:
    """An image that still lacks its code, and the routines to make that from."""

    image: Image
    routines: Mapping[str, Routine]


def link(program: KernelProgram, layouts: Mapping[Buffer, Layout], options: Options) -> Module:
    prepare = [item for item in program.items if _fills_constant(item)]
    run = [item for item in program.items if not _fills_constant(item)]
    in_call, at_load = lifetimes(run), lifetimes(prepare)
    passed = {buffer for item in _steps(run) for buffer in arguments(item, layouts)}
    scratch = {b: span for b, span in in_call.items() if b.role in _PER_CALL and b in passed}
    staged = {b: s for b, s in at_load.items() if b.role is Role.CONSTANT and b not in in_call}
    arenas = {
        Region.ARENA: plan_arena(scratch, layouts),
        Region.CONSTANTS: line_up((b for b in in_call if b.role is Role.CONSTANT), layouts),
        Region.STAGING: plan_arena(staged, layouts),
        Region.FAULTS: line_up((b for b in in_call if b.role is Role.FAULTS), layouts),
    }
    ports = (program.weights, program.inputs, program.outputs)
    places = {b: (int(r), at) for r, arena in arenas.items() for b, at in arena.offsets.items()}
    places |= {buffer: (n, 0) for n, buffer in enumerate(sum(ports, ()), len(Region))}

    linker = _Linker(layouts, places, options)
    weights, inputs, outputs = (
        tuple(Port(str(b.name), b.dtype.value, b.shape) for b in buffers) for buffers in ports
    )
    image = Image(
        b"",
        tuple(arenas[region].size for region in Region),
        weights,
        inputs,
        outputs,
        tuple(linker.steps(prepare)),
        tuple(linker.steps(run)),
        program.checks,
    )
    return Module(image, dict(linker.routines.values()))


class _Linker:
    def __init__(
        self,
        layouts: Mapping[Buffer, Layout],
        places: Mapping[Buffer, tuple[int, int]],
        options: Options,
    ) -> None:
        self.routines: dict[object, tuple[str, Routine]] = {}
        self._layouts, self._places, self._options = layouts, places, options

    def steps(self, items: Sequence[Item], counter: Symbol | None = None) -> Iterator[Step]:
        for item in items:
            if isinstance(item, Scan):
                *body, last = self.steps(item.body, item.counter)
                yield from body
                yield last._replace(body_length=len(item.body), iterations=extent(item.counter))
                continue
            name, routine = self._routine(item, counter)
            arrays = tuple(self._places[buffer] for buffer in arguments(item, self._layouts))
            line = item.line if isinstance(item, Kernel) else None
            yield Step(name, routine.tasks, arrays, _label(item), _flops(item), line)

    def _routine(self, item: Kernel | Nest, counter: Symbol | None) -> tuple[str, Routine]:
        numbers = {buffer: number for number, buffer in enumerate(buffers_in(item))}
        kinds = [(b.dtype, self._layouts[b].size, b.data, b.role is Role.LOCAL) for b in numbers]
        key = (format_item(item, lambda buffer: f"b{numbers[buffer]}"), counter, *kinds)
        if key not in self.routines:
            routine = schedule(item, self._layouts, counter, self._options)
            prove_in_bounds(routine)
            self.routines[key] = f"kernel{len(self.routines)}", routine
        return self.routines[key]


def _fills_constant(item: Item) -> bool:
    return isinstance(item, Kernel) and item.target.buffer.role is Role.CONSTANT


def _steps(items: Sequence[Item]) -> Iterator[Kernel | Nest]:
    for item in items:
        yield from _steps(item.body) if isinstance(item, Scan) else (item,)


def _label(item: Kernel | Nest) -> str:
    if isinstance(item, Nest):
        return f"loop of {extent(item.counter)}"
    if item.tiling:
        columns = extent(item.tiling.columns)
        return f"contract {volume(item.axes) // columns}x{columns}x{volume(item.reduction_axes)}"
    kind = "pack" if item.target.buffer.name == PACKED else "map"
    if item.reduction:
        return f"{item.reduction.op.value} {volume(item.axes)}x{volume(item.reduction_axes)}"
    return f"{kind} {volume(item.axes)}"


def _flops(item: Kernel | Nest) -> int:
    if isinstance(item, Kernel) and item.factors:
        return 2 * volume(item.axes + item.reduction_axes)
    return 0
