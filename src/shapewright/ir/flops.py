"""Counts the arithmetic of a graph."""

from __future__ import annotations

import math
from collections.abc import Iterable

from shapewright.dims import Size
from shapewright.ir.composites import COMPOSITES, arguments, decompose_over_operands
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.scans import Nesting


def count_flops(outputs: Iterable[Node]) -> Size:
    """Two for each multiply-add of a contraction. Elementwise work is not counted."""
    return 2 * _multiply_adds(outputs, frozenset())


def _multiply_adds(roots: Iterable[Node], given: frozenset[Node]) -> Size:
    nodes = post_order(roots, lambda node: () if node in given else node.operands)
    # Inside a composite, its caller accounts for the scans around it.
    nesting = Nesting(nodes)
    return sum(
        own_multiply_adds(node) * math.prod(step.attrs["length"] for step in nesting.steps(node))
        for node in nodes
        if node not in given
    )


def own_multiply_adds(node: Node) -> Size:
    """The multiply-adds of one evaluation of `node`, given its operands."""
    if node.op is Op.COMPOSITE:
        if count := COMPOSITES[node.attrs["name"]].multiply_adds:
            tensors, attributes = arguments(node)
            return count(*tensors, **attributes)
        return _multiply_adds([decompose_over_operands(node)], frozenset(node.operands))
    if node.op is not Op.REDUCE or node.attrs["op"] is not Op.ADD:
        return 0
    product = node.operands[0]
    if product.op is Op.PERMUTE:
        product = product.operands[0]
    is_contraction = product.op is Op.MUL and product.operands[0] is not product.operands[1]
    return math.prod(product.shape) if is_contraction else 0
