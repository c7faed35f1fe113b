"""The format's `render-cuda`: the kernels, and a host function that launches them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.resources import files

from shapewright.compiler.c.blocks import Body
from shapewright.compiler.c.prelude import SCALAR_TYPES
from shapewright.compiler.cuda.kernels import device_code
from shapewright.compiler.cuda.launches import DeviceLoop, Launch, Launches, plan_launches
from shapewright.ir.accesses import length_of
from shapewright.ir.nodes import Node
from shapewright.ir.program import Program

_WAIT = "UIR_SYNC();"


def render_cuda(program: Program, standalone: bool = False) -> str:
    """A standalone file begins with what a harness would otherwise provide."""
    launches = plan_launches(program)
    prelude, kernels = device_code(launches)
    names = launches.names
    pointers = (f"{SCALAR_TYPES[each.dtype]} *{names[each]}" for each in launches.buffers)
    host = Body(prelude).function(f"void kernel({', '.join(pointers)})", list(_host(launches)))
    harness = files(__package__).joinpath("harness.cuh").read_text("utf-8") + "\n"
    return harness * standalone + prelude.file([*kernels, host])


def _host(launches: Launches) -> Iterator[str]:
    names, is_running = launches.names, False
    for alloc in launches.scratch:
        kind, size = SCALAR_TYPES[alloc.dtype], length_of(alloc) * alloc.dtype.itemsize
        yield f"{kind} *{names[alloc]} = ({kind} *)UIR_ALLOC(0, {size});"
    for step in launches.steps:
        if isinstance(step, Launch):
            yield _launch(step, [names[each] for each in step.arguments])
        else:
            yield from [_WAIT] * is_running
            yield from _braces("", list(_device_loop(step, names)))
        is_running = isinstance(step, Launch)
    yield from [_WAIT] * is_running
    yield from (f"UIR_FREE(0, {names[alloc]});" for alloc in launches.scratch)


def _device_loop(loop: DeviceLoop, names: dict[Node, str]) -> Iterator[str]:
    copies = {part.storage: f"{names[part.storage]}_on[d]" for part in loop.parts}
    before, after = [], []
    for part in loop.parts:
        kind, name, copy = (
            SCALAR_TYPES[part.storage.dtype],
            names[part.storage],
            copies[part.storage],
        )
        home = f"{name} + d * {part.length}" if part.is_shard else name
        yield f"{kind} *{name}_on[{loop.devices}];"
        before += [
            f"{copy} = ({kind} *)UIR_ALLOC(d, {part.bytes});",
            f"UIR_COPY(d, {copy}, 0, {home}, {part.bytes});",
        ]
        after += [f"UIR_COPY(0, {home}, d, {copy}, {part.bytes});"] * part.is_written
        after.append(f"UIR_FREE(d, {copy});")
    running = [
        _launch(each, [*map(copies.__getitem__, each.arguments), "d"]) for each in loop.launches
    ]
    each_device = f"for (int d = 0; d < {loop.devices}; d++) "
    yield from _braces(each_device, before)
    yield from _braces(each_device, ["UIR_DEVICE(d);", *running])
    yield _WAIT
    yield from _braces(each_device, after)
    yield "UIR_DEVICE(0);"


def _launch(launch: Launch, arguments: Sequence[str]) -> str:
    return (
        f"UIR_LAUNCH({', '.join([launch.name, str(launch.grid), str(launch.block), *arguments])});"
    )


def _braces(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head}{{", *(f"  {line}" for line in lines), "}"]
