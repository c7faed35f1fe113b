"""Wraps a kernel, a band or a whole hand-written loop as one routine."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.formulas import Buffer, Constant, Element, Role
from shapewright.compiler.kernels.kernel import (
    Axes,
    Band,
    Case,
    Item,
    Kernel,
    Nest,
    Scan,
    axis,
    buffers_in,
    extent,
    over_repeats,
)
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.loops.builder import Builder
from shapewright.compiler.loops.statements import Array, Routine
from shapewright.compiler.options import Options
from shapewright.compiler.schedules.blocking import contraction_work
from shapewright.compiler.schedules.context import Context
from shapewright.compiler.schedules.contraction import contract
from shapewright.compiler.schedules.nests import even_part, parallel_loops, wanted_tasks
from shapewright.compiler.schedules.sweep import sweep, sweep_work
from shapewright.dims import Size

_MAX_STACK_BYTES = 256 * 1024


def arguments(item: Item, layouts: Layouts) -> list[Buffer]:
    """The buffers that an item's routine takes. It holds the others itself."""
    buffers = [buffer for buffer in buffers_in(item) if buffer.role is not Role.LITERAL]
    local = [layouts[b].size * b.dtype.itemsize for b in buffers if b.role is Role.LOCAL]
    on_stack = isinstance(total := sum(local), int) and total <= _MAX_STACK_BYTES
    return [buffer for buffer in buffers if buffer.role is not Role.LOCAL or not on_stack]


def schedule(
    item: Item, layouts: Layouts, counters: Axes, sizes: Axes, options: Options
) -> Routine:
    """`counters` are those of the scans around the item, outermost first."""
    builder = Builder()
    passed = {
        b: Array(f"p{number}", b.dtype, layouts[b].size, per_thread=b.role.is_per_thread)
        for number, b in enumerate(arguments(item, layouts))
    }
    held = {
        buffer: builder.private(buffer.dtype, layouts[buffer].size, buffer.data)
        for buffer in buffers_in(item)
        if buffer not in passed
    }
    builder.tasks(1, _work(item, options))  # unless its schedule makes more
    _emit(Context(builder, passed | held, options, {}, bool(counters)), [item], parallel=True)
    routine = builder.routine(list(passed.values()), counters, sizes)
    return replace(routine, is_hand_written=isinstance(item, Nest) and bool(item.axis))


def _emit(context: Context, items: Iterable[Item], parallel: bool = False) -> None:
    builder, options = context.builder, context.options
    for item in items:
        match item:
            case Kernel():
                (contract if item.strips else sweep)(
                    context, _with_extents(item, context), parallel
                )
            case Nest():
                _nest(context, item, parallel)
            case Band(counters, body):
                counts = [extent(counter) for counter in counters]
                with parallel_loops(builder, counts, _work(item, options), options) as indices:
                    _emit(context.inside(dict(zip(counters, indices, strict=True))), body)
            case Case(counter, position, body):
                with builder.within(
                    dims.substitute(position, context.outer), extent(counter)
                ) as at:
                    _emit(context.inside({counter: at}), body)
            case Scan(counter, body):
                with builder.loop(extent(counter)) as step:
                    _emit(context.inside({counter: step}), body)


def _with_extents(kernel: Kernel, context: Context) -> Kernel:
    """An axis may end where the counter of an enclosing loop says."""
    values = {
        each: axis(each.name, length).expr
        for each in kernel.axes + kernel.reduction_axes
        if (length := dims.substitute(extent(each), context.outer)) != extent(each)
    }
    return kernel.rewritten(values) if values else kernel


def _nest(context: Context, nest: Nest, parallel: bool) -> None:
    builder, most = context.builder, extent(nest.counter)
    count: Size
    if isinstance(nest.count, Element):
        count = builder.bind(
            context.evaluate(Element(nest.count.buffer, (0,), is_flat=True), {}), most
        )
    else:
        count = int(nest.count.value) if isinstance(nest.count, Constant) else nest.count.size
    if dims.bounds(count)[1] <= 0:
        return
    start: Size = 0
    if parallel and nest.parallel:
        work = _work(nest, context.options)
        tasks = min(dims.typical(most), wanted_tasks(work, context.options))
        start, count = even_part(builder, builder.tasks(tasks, work), tasks, count)
    with builder.loop(most, start, count, unrolled=nest.axis == "upcast") as index:
        _emit(context.inside({nest.counter: index}), nest.body)


def _work(item: Item, options: Options) -> Size:
    if isinstance(item, Kernel):
        return (contraction_work if item.strips else sweep_work)(item, options) + 1
    return over_repeats(item, sum(_work(inner, options) for inner in item.body))
