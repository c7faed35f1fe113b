"""Wraps a kernel, or a whole hand-written loop, as one routine."""

from __future__ import annotations

from collections.abc import Mapping

from shapewright import dims
from shapewright.compiler.kernels.formulas import Buffer, Constant, Element, Role
from shapewright.compiler.kernels.kernel import Item, Kernel, Nest, buffers_in, extent, volume
from shapewright.compiler.layout import Layout
from shapewright.compiler.loops.builder import Builder
from shapewright.compiler.loops.statements import Array, Routine
from shapewright.compiler.options import Options
from shapewright.compiler.schedules.context import Context
from shapewright.compiler.schedules.contraction import contract
from shapewright.compiler.schedules.nests import share, wanted_tasks
from shapewright.compiler.schedules.sweep import sweep
from shapewright.dims import Size, Symbol

_MAX_STACK_BYTES = 256 * 1024


def arguments(item: Kernel | Nest, layouts: Mapping[Buffer, Layout]) -> list[Buffer]:
    """The buffers that an item's routine takes. It holds the others itself."""
    buffers = [buffer for buffer in buffers_in(item) if buffer.role is not Role.LITERAL]
    local = [buffer for buffer in buffers if buffer.role is Role.LOCAL]
    if sum(layouts[buffer].size * buffer.dtype.itemsize for buffer in local) > _MAX_STACK_BYTES:
        return buffers
    return [buffer for buffer in buffers if buffer.role is not Role.LOCAL]


def schedule(
    item: Kernel | Nest, layouts: Mapping[Buffer, Layout], counter: Symbol | None, options: Options
) -> Routine:
    """`counter` is that of the scan which the item stands in."""
    builder = Builder()
    passed = {
        buffer: Array(f"p{number}", buffer.dtype, layouts[buffer].size)
        for number, buffer in enumerate(arguments(item, layouts))
    }
    held = {
        buffer: builder.private(buffer.dtype, layouts[buffer].size, buffer.data)
        for buffer in buffers_in(item)
        if buffer not in passed
    }
    context = Context(builder, passed | held, options, {})
    if isinstance(item, Nest):
        # Locals that are too large for the stack exist only once.
        _nest(context, item, parallel=all(buffer.role is not Role.LOCAL for buffer in passed))
    elif item.tiling:
        contract(context, item, item.tiling)
    else:
        sweep(context, item, parallel=True)
    return builder.routine(list(passed.values()), counter)


def _nest(context: Context, nest: Nest, parallel: bool) -> None:
    builder, most = context.builder, extent(nest.counter)
    count: Size
    if isinstance(nest.count, Constant):
        count = int(nest.count.value)
    else:
        count = builder.bind(context.evaluate(Element(nest.count.buffer, (0,)), {}), 0, most)
    if dims.bounds(count)[1] <= 0:
        return
    start: Size = 0
    if parallel and nest.parallel:
        tasks = min(most, wanted_tasks(_work(nest), context.options))
        start, count = share(builder.tasks(tasks), tasks, count)
    with builder.loop(most, start, count) as index:
        inner = context.inside({nest.counter: index})
        for item in nest.body:
            if isinstance(item, Nest):
                _nest(inner, item, parallel=False)
            else:
                assert isinstance(item, Kernel), "a scan cannot stand in a loop"
                sweep(inner, item, parallel=False)


def _work(item: Item) -> int:
    if isinstance(item, Kernel):
        return len(item.formulas) * volume(item.axes + item.reduction_axes)
    return extent(item.counter) * sum(map(_work, item.body))
