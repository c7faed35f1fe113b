"""Each stage of the compiler as text."""

from __future__ import annotations

from collections.abc import Callable

from shapewright.compiler.kernels.formulas import Buffer
from shapewright.compiler.kernels.text import format_item
from shapewright.compiler.loops.text import format_routine
from shapewright.compiler.options import Options
from shapewright.compiler.pipeline import to_kernels, to_llvm, to_loops
from shapewright.ir.program import Program
from shapewright.runtime.machine import assembly


def _kernels(program: Program, options: Options) -> str:
    kernels, layouts = to_kernels(program, options)
    names = {buffer: f"{buffer.role.value}{number}" for number, buffer in enumerate(layouts)}

    def describe(buffer: Buffer) -> str:
        layout = layouts[buffer]
        text = f"{names[buffer]}: {buffer.dtype.value}{list(buffer.shape)}"
        text += f" strides={list(layout.strides)}"
        text += f" halo={list(layout.halo)}" if layout.halo else ""
        return text + (f"  # {buffer.name!r}" if buffer.name else "")

    items = (format_item(item, names.__getitem__) for item in kernels.items)
    return "\n\n".join(["\n".join(map(describe, layouts)), *items])


def _loops(program: Program, options: Options) -> str:
    routines = to_loops(program, options).routines
    return "\n\n".join(format_routine(name, routine) for name, routine in routines.items())


STAGES: dict[str, Callable[[Program, Options], str]] = {
    "kernels": _kernels,
    "loops": _loops,
    "llvm": lambda program, options: to_llvm(to_loops(program, options)),
    "assembly": lambda program, options: assembly(to_llvm(to_loops(program, options))),
}
