"""A program as text, at any stage of the compiler."""

from __future__ import annotations

import time

from shapewright.compiler.kernels.kernel import KernelProgram
from shapewright.compiler.kernels.text import format_kernels
from shapewright.compiler.linking import Linked
from shapewright.compiler.loops.text import format_routine
from shapewright.compiler.options import Options
from shapewright.compiler.passes import PassRecord, observing
from shapewright.compiler.pipeline import to_kernels, to_llvm, to_loops
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.ir.format import format_program
from shapewright.ir.program import Program
from shapewright.runtime.machine import assemble, assembly


def dump(result: object) -> str:
    """The text of what a pass gives."""
    if isinstance(result, Program):
        return format_program(result)
    if isinstance(result, KernelProgram):
        return format_kernels(result)
    assert isinstance(result, Linked)
    return "\n\n".join(format_routine(name, routine) for name, routine in result.routines.items())


def dump_after(name: str, program: Program, options: Options) -> str:
    records = _records(program, options)
    if name not in records:
        fix = f"the passes are {listed(list(records))}"
        raise ShapewrightError("E_ARGUMENT", f"there is no pass {name!r}", fix=fix)
    return dump(records[name].result)


def _times(program: Program, options: Options) -> str:
    records = _records(program, options)
    linked, start = records["link"].result, time.thread_time()
    assert isinstance(linked, Linked)
    assemble(to_llvm(linked))
    seconds = {name: each.seconds for name, each in records.items()}
    seconds["LLVM"] = time.thread_time() - start
    seconds["in all"] = sum(seconds.values())
    return "".join(f"{1000 * each:8.1f} ms  {name}\n" for name, each in seconds.items())


def _records(program: Program, options: Options) -> dict[str, PassRecord]:
    records: list[PassRecord] = []
    with observing(records.append):
        to_loops(program, options)
    return {record.name: record for record in records}


STAGES = {
    "kernels": lambda program, options: dump(to_kernels(program, options)),
    "loops": lambda program, options: dump(to_loops(program, options)),
    "llvm": lambda program, options: to_llvm(to_loops(program, options)),
    "assembly": lambda program, options: assembly(to_llvm(to_loops(program, options))),
    "times": _times,
}
