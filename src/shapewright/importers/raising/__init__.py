"""Finds the layers that a foreign graph spells out, and makes them composites.

A rule keeps a value up to rounding, for operands that are finite. It reads the IR, so it serves
every importer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cache, partial

from shapewright.importers.raising.activations import raised_activation, raised_hard_gate
from shapewright.importers.raising.attention import raised_attention
from shapewright.importers.raising.lookups import raised_lookup
from shapewright.importers.raising.norms import raised_norm
from shapewright.importers.raising.projections import raised_projection, unrolled_projections
from shapewright.importers.raising.quantized import with_byte_products
from shapewright.importers.raising.triangles import triangle
from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import Node, post_order
from shapewright.ir.program import Program


def raise_composites(program: Program, weights: Mapping[str, Array]) -> Program:
    """The outermost match wins. `weights` are read only to recognise masks and ranges."""
    nodes = post_order(program.roots)
    unrolled = unrolled_projections(nodes)
    uses = Counter(each for node in nodes for each in node.operands)
    uses.update(program.outputs.values())
    triangles = cache(partial(triangle, weights=weights))  # Layers share their mask.
    raised: dict[Node, Node] = {}

    def parts(node: Node) -> tuple[Node, ...]:
        found = (
            raised_attention(node, uses, triangles)
            or raised_activation(node)
            or raised_hard_gate(node)
            or raised_norm(node)
            or raised_lookup(node, weights)
            or raised_projection(node)
            or unrolled.get(node)
        )
        if found is None:
            return node.operands
        raised[node] = found
        return (found,)

    replaced: dict[Node, Node] = {}
    for node in post_order(program.roots, parts):
        if node in raised:
            replaced[node] = replaced[raised[node]]
        else:
            replaced[node] = build.rebuild(node, [replaced[each] for each in node.operands])
    return with_byte_products(program.with_nodes(replaced), weights)
