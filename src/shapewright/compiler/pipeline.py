"""The compiler's passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from shapewright.compiler.bands import find_parallel_scans, form_bands, form_tasks, skip_masked
from shapewright.compiler.kernels.axes import split_depths
from shapewright.compiler.kernels.in_place import update_in_place
from shapewright.compiler.kernels.kernel import KernelProgram
from shapewright.compiler.kernels.ordering import form_kernels
from shapewright.compiler.layout import choose_layouts, flatten
from shapewright.compiler.layout.packing import pack_as_computed
from shapewright.compiler.linking import Callee, Linked, link, link_steps
from shapewright.compiler.llvm import Assembler, emit_function
from shapewright.compiler.loops.statements import Routine
from shapewright.compiler.options import Options
from shapewright.compiler.passes import run_pass
from shapewright.compiler.rewrites.block_sums import join_block_sums
from shapewright.compiler.rewrites.broadcasts import sink_broadcasts
from shapewright.compiler.rewrites.bytes import use_dot_products
from shapewright.compiler.rewrites.expansion import expand_for_kernels
from shapewright.compiler.rewrites.groups import join_narrow_groups
from shapewright.compiler.rewrites.regions import narrow_to_what_is_used
from shapewright.compiler.rewrites.winograd import use_winograd
from shapewright.ir.collector import collector_paused
from shapewright.ir.program import Program
from shapewright.runtime.cache import CachedRoutines, routine_name
from shapewright.runtime.image import Image


def to_kernels(
    program: Program, options: Options, in_place: Mapping[str, str] = {}
) -> KernelProgram:
    """Fuse a program into kernels over flat memory. Each symbol must have a typical value.

    `in_place` names, for some outputs, the input whose memory they take over.
    """
    late, parameters = program.late, program.parameters
    program = run_pass(expand_for_kernels, program, options)
    program = run_pass(narrow_to_what_is_used, program, options)
    program = run_pass(sink_broadcasts, program)
    kernels = run_pass(form_kernels, program, in_place)
    kernels = run_pass(use_dot_products, kernels, options)
    kernels = run_pass(join_block_sums, kernels)
    kernels = run_pass(split_depths, kernels)
    kernels = run_pass(join_narrow_groups, kernels, options)
    kernels = run_pass(use_winograd, kernels, options)
    kernels = run_pass(update_in_place, kernels, in_place)
    kernels = run_pass(find_parallel_scans, kernels, options)
    kernels = run_pass(choose_layouts, kernels, options, parameters)
    kernels = run_pass(pack_as_computed, kernels)
    kernels = run_pass(form_bands, kernels, options, late)
    kernels = run_pass(skip_masked, kernels, options)
    kernels = run_pass(form_tasks, kernels)
    return run_pass(flatten, kernels, options)


def to_loops(program: Program, options: Options, in_place: Mapping[str, str] = {}) -> Linked:
    """Schedule the kernels, prove their accesses in bounds and plan the memory."""
    return run_pass(link, to_kernels(program, options, in_place), options)


def to_llvm(linked: Linked) -> str:
    return "\n".join(emit_function(name, routine) for name, routine in linked.routines.items())


@collector_paused()
def compile_program(
    program: Program,
    options: Options,
    in_place: Mapping[str, str] = {},
    cached: CachedRoutines | None = None,
) -> Image:
    """Machine code for this host. Routines that `cached` has are not compiled again."""
    kernels = to_kernels(program, options, in_place)
    reused: dict[bytes, None] = {}

    def define(text: str, scheduled: Callable[[], Routine]) -> Callee:
        name = routine_name(text)
        if cached and (found := cached.find(name)):
            reused[found.code] = None
            return Callee(name, found.step.tasks, found.step.work)
        assembler.add(name, routine := scheduled())
        return Callee.of(name, routine)

    with Assembler() as assembler:
        image = run_pass(link_steps, kernels, options, define)
        return replace(image, code=(*assembler.objects(), *reused))
