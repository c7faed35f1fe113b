"""Each launch as a `__global__` function. What a thread computes is written as it is in C."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.c.blocks import Body
from shapewright.compiler.c.plain import PLAIN, plain_kernels, plain_loops
from shapewright.compiler.c.prelude import SCALAR_TYPES
from shapewright.compiler.cuda.launches import DeviceLoop, Launch, Launches
from shapewright.compiler.cuda.prelude import DevicePrelude
from shapewright.compiler.kernels.formulas import Buffer, Constant, Element, parts
from shapewright.compiler.kernels.kernel import Item, Kernel, Nest, kernels_in
from shapewright.compiler.loops.builder import Builder
from shapewright.compiler.loops.statements import Array
from shapewright.compiler.schedules.context import Context
from shapewright.dims import Size, Symbol
from shapewright.dims.expressions import atom_bounds
from shapewright.ir.accesses import length_of
from shapewright.ir.nodes import Node
from shapewright.ir.program import Loop, Program, written_in

_INDICES = {
    "device": "device",
    "global": "blockIdx.x",
    "local": "threadIdx.x",
    "warp": "threadIdx.x / 32",
}
_BARRIER = "__syncthreads();"


def device_code(launches: Launches) -> tuple[DevicePrelude, list[str]]:
    """The definition of each kernel, and what those rely on."""
    prelude, names = DevicePrelude(), launches.names
    return prelude, [
        _Writer(launch, launch.loop, devices, names, prelude).text
        if launch.loop
        else _zeroing(launch, names, prelude)
        for launch, devices in launches.kernels()
    ]


def _zeroing(launch: Launch, names: dict[Node, str], prelude: DevicePrelude) -> str:
    (alloc,) = launch.arguments
    lines = [
        f"int64_t i = (int64_t)blockIdx.x * {launch.block} + threadIdx.x;",
        f"if (i < {length_of(alloc)}) {names[alloc]}[i] = 0;",
    ]
    return Body(prelude).function(_signature(launch, names, prelude), lines)


def _signature(launch: Launch, names: dict[Node, str], prelude: DevicePrelude, *last: str) -> str:
    pointers = [f"{SCALAR_TYPES[s.dtype]} *__restrict__ {names[s]}" for s in launch.arguments]
    head = f"__global__ void {prelude.block_of(launch.block)} {launch.name}"
    return f"{head}({', '.join([*pointers, *last])})"


class _Writer:
    def __init__(
        self,
        launch: Launch,
        grid: Loop,
        devices: DeviceLoop | None,
        names: dict[Node, str],
        prelude: DevicePrelude,
    ) -> None:
        # Allocs are lowered as buffers, since this is where they are declared and zeroed.
        storages, loop = (*launch.arguments, *grid.private), replace(grid, private=())
        loop = Loop(devices.counter, (loop,)) if devices else loop
        program = plain_kernels(Program(buffers=storages, body=(loop,)))
        buffers = dict(zip(storages, program.outputs, strict=True))
        self._layouts, self._prelude, self._name = program.layouts, prelude, launch.name
        self._written = {buffers[storage] for storage in written_in(grid.body)}

        shards = {p.storage: p.length for p in (devices.parts if devices else ()) if p.is_shard}
        self._slices = {
            buffers[storage]: (axis, size)
            for axis, sizes in (("device", shards), ("local", launch.per_thread))
            for storage, size in sizes.items()
            if storage in buffers
        }
        self._counters: dict[str | None, Symbol] = {}
        self._declarations: list[str] = []
        self._arrays = {
            buffers[each]: Array(names[each], each.dtype, shards.get(each, length_of(each)))
            for each in launch.arguments
        }
        # A GPU does 64-bit arithmetic in several instructions, and in twice the registers.
        reach = max(_reach(size) for each in kernels_in(program.items) for size in each.sizes)
        self._body = Body(prelude, "int" if reach < 2**31 else "int64_t")
        for alloc in grid.private:
            self._private(buffers[alloc], launch.per_thread.get(alloc), launch.block)
        if len(launch.per_thread) < len(grid.private):
            self._body.line(_BARRIER)
        self._items(program.items, in_phase=False)
        signature = _signature(launch, names, prelude, *["int device"] * bool(devices))
        self.text = self._body.function(signature, self._declarations)

    def _private(self, buffer: Buffer, per_thread: int | None, block: int) -> None:
        kind, count = SCALAR_TYPES[buffer.dtype], per_thread or buffer.shape[0]
        name = f"{'own' if per_thread else 'shared'}{len(self._arrays)}"
        self._arrays[buffer] = Array(name, buffer.dtype, count)
        if per_thread:
            self._declarations.append(f"{kind} {name}[{count}] = {{}};")
        else:
            self._declarations.append(f"__shared__ {kind} {name} alignas(32) [{count}];")
            self._body.line(f"for (int i = threadIdx.x; i < {count}; i += {block}) {name}[i] = 0;")

    def _items(self, items: Iterable[Item], in_phase: bool) -> None:
        for are_kernels, run in itertools.groupby(items, lambda item: isinstance(item, Kernel)):
            group = list(run)
            for item in group:
                if isinstance(item, Kernel):
                    self._kernel(item, in_phase)
                else:
                    assert isinstance(item, Nest), "kernel form has no scan"
                    self._nest(item, in_phase)
            # Outside a phase every thread reads the same cell, which the next phase may overwrite.
            if are_kernels and not in_phase and self._reads_what_changes(group):
                self._body.line(_BARRIER)

    def _reads_what_changes(self, items: Sequence[Item]) -> bool:
        return any(read.buffer in self._written for k in kernels_in(items) for read in k.reads)

    def _nest(self, nest: Nest, in_phase: bool) -> None:
        assert isinstance(nest.count, Constant)
        is_phase = nest.axis in ("local", "warp")
        self._counters[nest.axis] = nest.counter
        with (
            self._body.iteration(nest.counter, _INDICES[nest.axis], is_nested=is_phase)
            if nest.axis in _INDICES
            else self._body.loop(
                nest.counter, "0", str(int(nest.count.value)), unrolled=nest.axis == "upcast"
            )
        ):
            self._items(nest.body, in_phase or is_phase)
        if is_phase:
            self._body.line(_BARRIER)

    def _in_slice(self, element: Element) -> Element:
        """Element `r*S + e` of what is cut into slices of S is element `e` of slice `r`."""
        if element.buffer not in self._slices:
            return element
        axis, size = self._slices[element.buffer]
        offset = element.offset - self._counters[axis].expr * size
        return Element(element.buffer, (dims.clamp(offset, 0, size - 1),), is_flat=True)

    def _kernel(self, kernel: Kernel, in_phase: bool) -> None:
        arrays = {buffer: self._array(buffer) for buffer in kernel.buffers}
        loops = plain_loops(kernel.with_elements(self._in_slice), arrays, self._body)
        if kernel.reduction and in_phase:  # There, nothing else reduces.
            self._mma(kernel, Context(Builder(), arrays, PLAIN, {}))
        else:
            self._body.add(loops)

    def _mma(self, kernel: Kernel, context: Context) -> None:
        assert kernel.reduction
        context, axes = context.with_bindings(kernel), kernel.axes + kernel.reduction_axes
        self._body.add(context.builder.routine([]).body)
        operands = []
        for tile in parts([kernel.target, kernel.reduction.term]):
            if isinstance(tile, Element):
                start = context.offset(self._in_slice(tile), dict.fromkeys(axes, 0))
                stride = max(dims.coefficient(tile.offset, axis) or 0 for axis in axes)
                name = context.arrays[tile.buffer].name
                operands.append(f"&{name}[{self._body.index(start)}], {stride}")
        self._body.line(f"{self._prelude.mma()}({', '.join(operands)});")

    def _array(self, buffer: Buffer) -> Array:
        """Whatever is no buffer or alloc holds a value of one thread."""
        if buffer not in self._arrays:
            name = f"{self._name + '_' if buffer.data else ''}t{len(self._arrays)}"
            array = Array(name, buffer.dtype, self._layouts[buffer].size, buffer.data)
            self._arrays[buffer] = array
            if buffer.data:
                self._prelude.declare(self._prelude.literal_array(name, array))
            else:
                self._declarations.append(f"{SCALAR_TYPES[array.dtype]} {name}[{array.size}];")
        return self._arrays[buffer]


def _reach(size: Size) -> int:
    """A bound on every intermediate value of an index."""
    if isinstance(size, int):
        return abs(size)
    total, inner = abs(size.constant), 0
    for atoms, factor in size.terms.items():
        total += abs(factor) * math.prod(max(1, *map(abs, atom_bounds(a))) for a in atoms)
        inner = max([inner, *(_reach(a[0]) for a in atoms if not isinstance(a, Symbol))])
    return max(total, inner)
