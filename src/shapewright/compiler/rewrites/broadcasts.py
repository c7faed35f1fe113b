"""Computes before broadcasting, not after: `f(expand(a))` becomes `expand(f(a))`."""

from __future__ import annotations

from shapewright.ir import build
from shapewright.ir.nodes import ELEMENTWISE, Node, Op
from shapewright.ir.program import Program


def sink_broadcasts(program: Program) -> Program:
    return program.with_nodes(build.rewrite(program.roots, _sink))


def _sink(node: Node) -> Node | None:
    if node.op not in ELEMENTWISE or any(each.op is not Op.EXPAND for each in node.operands):
        return None
    sources = [each.operands[0] for each in node.operands]
    shapes = {source.shape for source in sources if source.shape}
    if len(shapes) > 1:  # An outer product is cheaper to recompute than to store.
        return None
    shape = next(iter(shapes), ())
    operands = [each if each.shape == shape else build.expand(each, shape) for each in sources]
    return build.expand(build.rebuild(node, operands), node.shape)
