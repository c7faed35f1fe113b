"""Leaves primitives only, but for the composites that have no efficient decomposition."""

from __future__ import annotations

from functools import partial

from shapewright import dims
from shapewright.compiler.options import Options
from shapewright.compiler.tuning import Tuning
from shapewright.ir import build
from shapewright.ir.merging import merge_scans
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.passes import expand_composites, expand_recipes, inline_calls
from shapewright.ir.program import Program


def expand_for_kernels(program: Program, options: Options) -> Program:
    """A scatter stays, to become a loop, unless one lies inside a loop or a scan already."""
    reassociates = options.reassociates and not options.is_plain
    program = expand_composites(inline_calls(program), ("scatter_add", "scatter_max"), reassociates)
    scatters = [node for node in post_order(program.roots) if node.op is Op.COMPOSITE]
    if scatters and (options.is_plain or program.body or any(node.free for node in scatters)):
        program = expand_composites(program)
    elif scatters and reassociates:
        widen = partial(_summed_in_float64, options.tuning)
        program = program.with_nodes(build.rewrite(program.roots, widen))
    program = expand_recipes(program)
    if any(node.op is Op.SCAN for node in post_order(program.roots)):
        program = program.with_nodes(merge_scans(program.roots))
    return program


def _summed_in_float64(tuning: Tuning, node: Node) -> Node | None:
    """A scatter's sums cannot be blocked, and one row may take every term.

    A table that is larger than its terms is left alone, as widening it would be most of the work.
    """
    if node.op is not Op.COMPOSITE or node.attrs["name"] != "scatter_add":
        return None
    from shapewright.ir.composites.scattering import scatter_add  # Most .uir programs have none.
    from shapewright.ir.tensor import Tensor

    values, indices = map(Tensor, node.operands)
    table, terms = (dims.typical(dims.product(each.shape)) for each in (node, values))
    is_short = dims.at_most(dims.product(indices.shape), tuning.narrow_scatter_indices)
    if node.dtype is not DType.F32 or is_short or table > max(terms, tuning.small_scatter_table):
        return None
    return scatter_add(values.cast(DType.F64), indices, rows=node.shape[0]).cast(DType.F32).node
