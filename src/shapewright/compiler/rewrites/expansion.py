"""Leaves primitives only, but for the composites that have no efficient decomposition."""

from __future__ import annotations

from shapewright.compiler.options import Options
from shapewright.ir.merging import merge_scans
from shapewright.ir.nodes import Op, post_order
from shapewright.ir.passes import expand_composites, expand_recipes, inline_calls
from shapewright.ir.program import Program


def expand_for_kernels(program: Program, options: Options) -> Program:
    """A scatter stays, to become a loop, unless one lies inside a loop or a scan already."""
    reassociates = options.reassociates and not options.is_plain
    program = expand_composites(inline_calls(program), ("scatter_add", "scatter_max"), reassociates)
    scatters = [node for node in post_order(program.roots) if node.op is Op.COMPOSITE]
    if scatters and (options.is_plain or program.body or any(node.free for node in scatters)):
        program = expand_composites(program)
    program = expand_recipes(program)
    if any(node.op is Op.SCAN for node in post_order(program.roots)):
        program = program.with_nodes(merge_scans(program.roots))
    return program
