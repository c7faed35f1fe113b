"""Emits a linked module, tuned kernels included, as C."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import resources

from shapewright.compiler.c.blocks import Body
from shapewright.compiler.c.prelude import SCALAR_TYPES, Prelude, literal_array
from shapewright.compiler.c.scalars import bare, index, magnitude
from shapewright.compiler.linking import Module
from shapewright.compiler.loops.statements import Routine
from shapewright.dims import Symbol
from shapewright.runtime.image import Step

_PARAMETERS = (
    "int64_t task, int64_t thread, int64_t iteration, const struct call *call, "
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
/* Runs `code` for each task, in any order. `work` is in instructions. */
static void launch(const struct call *call, routine *code, const int32_t *arrays, int64_t tasks,
                   double work, int64_t iteration);"""
"""What a module's definitions rely on."""


def pool_source() -> str:
    """C that follows `CALLS`, and defines `launch` on a pool of threads."""
    return resources.files(__package__).joinpath("pool.c").read_text(encoding="utf-8")


def emit_module(module: Module, prelude: Prelude) -> list[str]:
    """The kernels, `static void prepare(const struct call *)`, to call once, and `run`.

    The image's slots must start as zeros.
    """
    image, sizes = module.image, size_names(module.image.sizes, "call->sizes")
    return [
        *(_routine(name, routine, prelude) for name, routine in module.routines.items()),
        _entry("prepare", image.prepare, sizes, prelude),
        _entry("run", image.run, sizes, prelude),
    ]


def size_names(symbols: Sequence[Symbol], array: str) -> dict[Symbol, str]:
    """The element of a C array that holds each run-time size."""
    return {symbol: f"{array}[{position}]" for position, symbol in enumerate(symbols)}


def _routine(name: str, routine: Routine, prelude: Prelude) -> str:
    body, declarations = Body(prelude), []
    body.symbols[routine.task] = "task"
    if routine.iteration:
        body.symbols[routine.iteration] = "iteration"
    for position, symbol in enumerate(routine.sizes):
        body.symbols[symbol] = f"size{position}"
        declarations.append(f"const int64_t size{position} = call->sizes[{position}];")
    for position, array in enumerate(routine.arguments):
        address = f"call->bases[arrays[{position}]]"
        if array.per_thread:
            address = f"({address} + thread * call->strides[arrays[{position}]])"
        declarations.append(f"{SCALAR_TYPES[array.dtype]} *{array.name} = (void *){address};")
    declarations += [
        literal_array(array.name, array)
        if array.data
        else f"_Alignas(64) {SCALAR_TYPES[array.dtype]} {array.name}[{array.size}];"
        for array in routine.private
    ]
    body.add(routine.body)
    return body.function(f"static void {name}({_PARAMETERS})", declarations)


def _entry(name: str, steps: Sequence[Step], sizes: Mapping[Symbol, str], prelude: Prelude) -> str:
    in_scan = {end - back for end, step in enumerate(steps) for back in range(step.body_length)}
    lines: list[str] = []
    tables: list[str] = []
    start = 0
    for position, step in enumerate(steps):
        tasks, work = bare(index(step.tasks, sizes, prelude)), magnitude(step.work, sizes)
        iteration = "step" if position in in_scan else "0"
        lines.append(
            f"  launch(call, {step.routine}, arrays + {start}, {tasks}, {work}, {iteration});"
        )
        tables.append("    " + " ".join(f"{place}," for place in step.arrays))
        start += len(step.arrays)
        if step.body_length:
            inner = "".join(f"  {line}\n" for line in lines[-step.body_length :])
            head = (
                f"  for (int64_t step = 0; step < {index(step.iterations, sizes, prelude)}; step++)"
            )
            lines[-step.body_length :] = [f"{head} {{\n{inner}  }}"]
    table = ["  static const int32_t arrays[] = {", *tables, "  };"] if steps else []
    return "\n".join([f"static void {name}(const struct call *call) {{", *table, *lines, "}"])
