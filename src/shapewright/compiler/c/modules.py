"""Emits a linked module, tuned kernels included, as one C file."""

from __future__ import annotations

from collections.abc import Sequence

from shapewright.compiler.c.blocks import Body
from shapewright.compiler.c.prelude import SCALAR_TYPES, Prelude, literal_array
from shapewright.compiler.linking import Module
from shapewright.compiler.loops.statements import Routine
from shapewright.runtime.image import Step


def emit_module(module: Module) -> str:
    """Defines `static void prepare(char *const *bases)`, to call once, and `run`, for each call.

    `bases` holds the image's slots, zeroed, and then its ports. Steps run on the calling thread.
    Exact numerics need `-ffp-contract=off`.
    """
    prelude = Prelude()
    routines = [_routine(name, routine, prelude) for name, routine in module.routines.items()]
    entries = {"prepare": module.image.prepare, "run": module.image.run}
    return prelude.file([*routines, *(_entry(name, steps) for name, steps in entries.items())])


def _routine(name: str, routine: Routine, prelude: Prelude) -> str:
    body = Body(prelude)
    body.symbols[routine.task] = "task"
    if routine.iteration:
        body.symbols[routine.iteration] = "iteration"
    body.add(routine.body)
    arguments = "".join(f", {SCALAR_TYPES[a.dtype]} *{a.name}" for a in routine.arguments)
    private = [
        literal_array(array.name, array)
        if array.data
        else f"_Alignas(64) {SCALAR_TYPES[array.dtype]} {array.name}[{array.size}];"
        for array in routine.private
    ]
    return body.function(f"static void {name}(int64_t task, int64_t iteration{arguments})", private)


def _entry(name: str, steps: Sequence[Step]) -> str:
    in_scan = {end - back for end, step in enumerate(steps) for back in range(step.body_length)}
    lines: list[str] = []
    for position, step in enumerate(steps):
        arguments = ["task" if step.tasks != 1 else "0", "step" if position in in_scan else "0"]
        arguments += [f"(void *)bases[{place}]" for place in step.arrays]
        tasks = f"for (int64_t task = 0; task < {step.tasks}; task++) " * (step.tasks != 1)
        lines.append(f"  {tasks}{step.routine}({', '.join(arguments)});")
        if step.body_length:
            inner = "".join(f"  {line}\n" for line in lines[-step.body_length :])
            head = f"  for (int64_t step = 0; step < {step.iterations}; step++)"
            lines[-step.body_length :] = [f"{head} {{\n{inner}  }}"]
    return "\n".join([f"static void {name}(char *const *bases) {{", *lines, "}"])
