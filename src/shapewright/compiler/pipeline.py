"""The compiler's passes, in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from shapewright.compiler.kernels.axes import split_axes
from shapewright.compiler.kernels.formulas import Buffer
from shapewright.compiler.kernels.kernel import KernelProgram
from shapewright.compiler.kernels.ordering import form_kernels
from shapewright.compiler.layout import Layout, lay_out
from shapewright.compiler.linking import Module, link
from shapewright.compiler.llvm import emit_function
from shapewright.compiler.options import Options
from shapewright.compiler.rewrites.broadcasts import sink_broadcasts
from shapewright.ir.passes import to_primitives
from shapewright.ir.program import Program
from shapewright.runtime.image import Image
from shapewright.runtime.machine import assemble


def to_kernels(program: Program, options: Options) -> tuple[KernelProgram, Mapping[Buffer, Layout]]:
    """Fuse a program whose sizes are all known into kernels over flat memory."""
    program = to_primitives(program)
    program = sink_broadcasts(program)
    kernels = form_kernels(program)
    kernels = kernels.map(lambda kernel: [split_axes(kernel)])
    return lay_out(kernels, options)


def to_loops(program: Program, options: Options) -> Module:
    """Schedule the kernels, prove their accesses in bounds and plan the memory."""
    return link(*to_kernels(program, options), options)


def to_llvm(module: Module) -> str:
    return "\n".join(emit_function(name, routine) for name, routine in module.routines.items())


def compile_program(program: Program, options: Options) -> Image:
    """Machine code for this host."""
    module = to_loops(program, options)
    return replace(module.image, code=assemble(to_llvm(module)))
