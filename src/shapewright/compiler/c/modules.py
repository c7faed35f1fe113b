"""Emits a linked program, tuned kernels included, as C."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

from shapewright.compiler.c.blocks import Body
from shapewright.compiler.c.prelude import SCALAR_TYPES, Prelude
from shapewright.compiler.c.scalars import bare, index, magnitude
from shapewright.compiler.linking import Linked
from shapewright.compiler.loops.statements import Routine
from shapewright.dims import Symbol
from shapewright.runtime.image import Step, by_scan

_PARAMETERS = (
    "int64_t task, int64_t thread, const int64_t *counters, const struct call *call, "
    "const int32_t *arrays"
)
CALLS = f"""\
/* `bases` has the address of each slot and port. Threads' own copies lie `strides` bytes apart. */
struct call {{
  struct pool *pool;
  const int64_t *sizes;
  char *const *bases;
  const int64_t *strides;
}};
typedef void routine({_PARAMETERS});
/* Runs `code` for each task, in any order. `work` is in instructions, and `counters` are those of
   the scans around it. */
static void launch(const struct call *call, routine *code, const int32_t *arrays, int64_t tasks,
                   double work, const int64_t *counters);"""
"""What a program's definitions rely on."""


def pool_source() -> str:
    """C that follows `CALLS`, and defines `launch` on a pool of threads."""
    return resources.files(__package__).joinpath("pool.c").read_text(encoding="utf-8")


def emit_module(linked: Linked, prelude: Prelude) -> list[str]:
    """The kernels, `static void prepare(const struct call *)`, to call once, and `run`.

    The image's slots must start as zeros.
    """
    image, sizes = linked.image, size_names(linked.image.sizes, "call->sizes")
    return [
        *(_routine(name, routine, prelude) for name, routine in linked.routines.items()),
        _entry("prepare", image.prepare, sizes, prelude),
        _entry("run", image.run, sizes, prelude),
    ]


def size_names(symbols: Sequence[Symbol], array: str) -> dict[Symbol, str]:
    """The element of a C array that holds each run-time size."""
    return {symbol: f"{array}[{position}]" for position, symbol in enumerate(symbols)}


def _routine(name: str, routine: Routine, prelude: Prelude) -> str:
    body, declarations = Body(prelude), []
    body.symbols[routine.task] = "task"
    for depth, symbol in enumerate(routine.counters):
        body.symbols[symbol] = f"counter{depth}"
        declarations.append(f"const int64_t counter{depth} = counters[{depth}];")
    for position, symbol in enumerate(routine.sizes):
        body.symbols[symbol] = f"size{position}"
        declarations.append(f"const int64_t size{position} = call->sizes[{position}];")
    for position, array in enumerate(routine.arguments):
        address = f"call->bases[arrays[{position}]]"
        if array.per_thread:
            address = f"({address} + thread * call->strides[arrays[{position}]])"
        declarations.append(f"{SCALAR_TYPES[array.dtype]} *{array.name} = (void *){address};")
    declarations += [
        prelude.literal_array(array.name, array)
        if array.data
        else f"_Alignas(64) {SCALAR_TYPES[array.dtype]} {array.name}[{array.size}];"
        for array in routine.private
    ]
    body.add(routine.body)
    return body.function(f"static void {name}({_PARAMETERS})", declarations)


def _entry(name: str, steps: Sequence[Step], sizes: Mapping[Symbol, str], prelude: Prelude) -> str:
    starts = itertools.accumulate((len(step.arrays) for step in steps), initial=0)

    def block(steps: Sequence[Step], depth: int) -> Iterator[str]:
        indent, counter = "  " * (depth + 1), f"counters[{depth}]"
        for part in by_scan(steps, depth):
            step = part[0]
            if len(step.scans) > depth:
                count = index(step.scans[depth].iterations, sizes, prelude)
                yield f"{indent}for ({counter} = 0; {counter} < {count}; {counter}++) {{"
                yield from block(part, depth + 1)
                yield f"{indent}}}"
            else:
                tasks, work = bare(index(step.tasks, sizes, prelude)), magnitude(step.work, sizes)
                rest = f"arrays + {next(starts)}, {tasks}, {work}, {'counters' if depth else '0'}"
                yield f"{indent}launch(call, {step.routine}, {rest});"

    lines = [f"static void {name}(const struct call *call) {{"]
    if steps:
        rows = ("    " + " ".join(f"{place}," for place in step.arrays) for step in steps)
        lines += ["  static const int32_t arrays[] = {", *rows, "  };"]
    if deepest := max((len(step.scans) for step in steps), default=0):
        lines.append(f"  int64_t counters[{deepest}];")
    return "\n".join([*lines, *block(steps, 0), "}"])
