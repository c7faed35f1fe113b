"""Kernels as plain, scalar loops, which is how the format's C and CUDA are written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from shapewright.compiler.c.blocks import Body
from shapewright.compiler.kernels.formulas import Buffer
from shapewright.compiler.kernels.kernel import Kernel, KernelProgram, extent
from shapewright.compiler.loops.builder import Builder
from shapewright.compiler.loops.proof import prove_in_bounds
from shapewright.compiler.loops.statements import Array, Block, Loop
from shapewright.compiler.options import Options
from shapewright.compiler.pipeline import to_kernels
from shapewright.compiler.schedules.context import Context
from shapewright.compiler.schedules.sweep import sweep
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.nodes import post_order
from shapewright.ir.numerics import Numerics
from shapewright.ir.passes import symbols_in
from shapewright.ir.program import Program
from shapewright.runtime.target import Target

PLAIN = Options(Target("plain", vector_bytes=4, registers=16), Numerics.EXACT, threads=1)


def plain_kernels(program: Program) -> KernelProgram:
    if unknown := symbols_in(post_order(program.roots)):
        message = f"C needs every size, and {unknown[0].name} is not known"
        raise ShapewrightError("E_UNSUPPORTED", message, fix="write a number in its place")
    kernels = to_kernels(program, PLAIN)
    if kernels.checks:
        raise ShapewrightError(
            "E_UNSUPPORTED",
            "kernel() has no way to report an index that is outside its table",
            line=kernels.checks[0].line,
            fix="use `shapewright export`",
        )
    return kernels


def plain_loops(kernel: Kernel, arrays: Mapping[Buffer, Array], body: Body) -> Block:
    """Proved in bounds for every iteration of the loops that are open in `body`."""
    builder = Builder()
    sweep(Context(builder, arrays, PLAIN, {}), kernel, parallel=False)
    routine = in_place = builder.routine(list(arrays.values()))
    for counter in body.counters:
        in_place = replace(routine, body=(Loop(counter, 0, extent(counter), in_place.body),))
    prove_in_bounds(in_place)
    return routine.body
