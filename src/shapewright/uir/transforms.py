"""From a program to other text: a simpler program, C or CUDA."""

from __future__ import annotations

from shapewright.diagnostics import ShapewrightError
from shapewright.ir import simplifier
from shapewright.ir.collector import collector_paused
from shapewright.ir.format import format_nodes
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.nodes import MEMORY, DType, Op
from shapewright.ir.program import Loop, Program, require_program


@collector_paused()
def simplify(program: Program, *, limits: Limits = DEFAULT_LIMITS) -> str:
    """The text of a program whose `%out`, and outputs, have the same bits and no more ops."""
    require_program(program)
    out = program.bindings.get("out")
    if out is None and not program.outputs:
        raise ShapewrightError(
            "E_NAME", "there is no %out to simplify", fix="bind the result to %out"
        )
    if out and (out.op in MEMORY or out.dtype is DType.VOID):
        message = f"%out must be a value, not {out.op.value}"
        raise ShapewrightError("E_UIR_TYPE", message, span=program.origins.get(out))
    results = simplifier.simplify([*program.outputs.values(), *([out] if out else [])], limits)

    # Any user of a load has a say in which loop it runs, so with loops every old node stays.
    has_loops = any(isinstance(item, Loop) for item in program.body)
    kept = {
        name: node
        for name, node in program.bindings.items()
        if name != "out" and (has_loops or node.op in (Op.BUFFER, Op.AFTER))
    }
    unnamed = [*program.inputs.values(), *([out] if out and has_loops else [])]
    named = kept | {"out": results[-1]} if out else kept
    return format_nodes(named, dict(zip(program.outputs, results, strict=False)), unnamed)


@collector_paused()
def render(program: Program) -> str:
    """C11 that defines `kernel`, which takes one pointer for each buffer in slot order."""
    from shapewright.compiler.c import render_program  # Most uses of a program need no compiler.

    require_program(program)
    return render_program(program)


@collector_paused()
def render_cuda(program: Program, *, standalone: bool = False) -> str:
    """CUDA with a kernel for each `global` loop, and a host function `kernel` that launches them.

    A `standalone` file also defines the `UIR_` macros, so that nvcc needs nothing else.
    """
    from shapewright.compiler import cuda

    require_program(program)
    return cuda.render_cuda(program, standalone)
