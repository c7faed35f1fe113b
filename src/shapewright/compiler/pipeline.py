"""The compiler's passes, in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from shapewright.compiler.kernels.axes import split_axes
from shapewright.compiler.kernels.in_place import update_in_place
from shapewright.compiler.kernels.kernel import KernelProgram
from shapewright.compiler.kernels.ordering import form_kernels
from shapewright.compiler.layout import Layouts, choose_layouts, flatten
from shapewright.compiler.layout.bands import form_bands
from shapewright.compiler.layout.masking import skip_masked
from shapewright.compiler.layout.packing import pack_as_computed
from shapewright.compiler.linking import Module, link
from shapewright.compiler.llvm import Assembler, emit_function
from shapewright.compiler.options import Options
from shapewright.compiler.rewrites.broadcasts import sink_broadcasts
from shapewright.compiler.rewrites.expansion import expand_for_kernels
from shapewright.compiler.rewrites.groups import join_narrow_groups
from shapewright.compiler.rewrites.regions import narrow_to_what_is_used
from shapewright.compiler.rewrites.winograd import use_winograd
from shapewright.ir.collector import collector_paused
from shapewright.ir.program import Program
from shapewright.runtime.image import Image


def to_kernels(
    program: Program, options: Options, in_place: Mapping[str, str] = {}
) -> tuple[KernelProgram, Layouts]:
    """Fuse a program into kernels over flat memory. Each symbol must have a typical value.

    `in_place` names, for some outputs, the input whose memory they take over.
    """
    program = expand_for_kernels(program, options)
    program = program if options.is_plain else narrow_to_what_is_used(program)
    program = sink_broadcasts(program)
    kernels = form_kernels(program, in_place)
    kernels = kernels.map(lambda kernel: [split_axes(kernel, depth_only=True)])
    kernels = join_narrow_groups(kernels, options)
    kernels = use_winograd(kernels, options)
    kernels = update_in_place(kernels, in_place)
    kernels, layouts = choose_layouts(kernels, options)
    kernels = pack_as_computed(kernels)
    kernels, layouts = form_bands(kernels, layouts, options)
    kernels = skip_masked(kernels, layouts, options)
    return flatten(kernels, layouts, options), layouts


def to_loops(program: Program, options: Options, in_place: Mapping[str, str] = {}) -> Module:
    """Schedule the kernels, prove their accesses in bounds and plan the memory."""
    return link(*to_kernels(program, options, in_place), options)


def to_llvm(module: Module) -> str:
    return "\n".join(emit_function(name, routine) for name, routine in module.routines.items())


@collector_paused()
def compile_program(program: Program, options: Options, in_place: Mapping[str, str] = {}) -> Image:
    """Machine code for this host."""
    with Assembler() as assembler:
        module = link(*to_kernels(program, options, in_place), options, assembler.add)
        return replace(module.image, code=assembler.objects())
