"""The native back end's way into the compiler, which a warm start never imports."""

from __future__ import annotations

from collections.abc import Mapping

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.progress import long_work
from shapewright.ir import build
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.passes import symbols_in
from shapewright.ir.program import Program
from shapewright.native.settings import Settings
from shapewright.runtime import Image
from shapewright.runtime.cache import CachedRoutines


def build_image(
    program: Program, settings: Settings, in_place: Mapping[str, str] = {}, *, reuse: bool = False
) -> Image:
    """With `reuse`, routines are taken from the disk cache where it has them."""
    from shapewright import compiler

    _require_sizes(program)
    with long_work("Compiling for this CPU"):
        cached = CachedRoutines() if reuse else None
        return compiler.compile_program(program, compiler.Options(*settings), in_place, cached)


def listing(
    program: Program,
    stage: str,
    *,
    after: str | None = None,
    numerics: str = "fast",
    threads: int | None = None,
) -> str:
    """The text of one of the compiler's `STAGES`, or else of what the pass `after` gives."""
    from shapewright import compiler

    _require_sizes(program)
    options = compiler.Options(*Settings.of(numerics, threads))
    with long_work("Compiling for this CPU"):
        if after:
            return compiler.dump_after(after, program, options)
        return compiler.STAGES[stage](program, options)


def with_weights_as_stored(program: Program, halves: Mapping[str, DType]) -> Program:
    """The program, taking the named weights in these dtypes and widening them itself."""

    def narrowed(node: Node) -> Node | None:
        if node.op is Op.WEIGHT and (name := node.attrs["name"]) in halves:
            return build.cast(build.weight(name, halves[name], node.shape), node.dtype)
        return None

    return program.with_nodes(build.rewrite(program.roots, narrowed)) if halves else program


def _require_sizes(program: Program) -> None:
    for symbol in symbols_in(post_order(program.roots)):
        if symbol.typical is None:
            raise ShapewrightError(
                "E_BINDING",
                f"machine code needs every size, and {symbol.name} is not known",
                fix="give the inputs' shapes in full",
            )
