"""Finds shapes that begin with the batch, as PyTorch's do, where ours are those of one sample."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from math import prod
from typing import Any

from shapewright.diagnostics import Edit
from shapewright.dims import Expr
from shapewright.plan.graph import Graph, Node
from shapewright.plan.solving.explanation.attempts import with_arguments
from shapewright.plan.solving.explanation.edits import written_call
from shapewright.plan.solving.network import Network

SHAPE = "shape"
# A shape of fewer extents leaves the rank open, unless one of them is -1.
_WHOLE = 3


def has_batch(network: Network, node: Node) -> bool:
    """Whether the node's shape begins with the batch, or with a -1 that can stand for it."""
    if node.call.operator.positional_rest != SHAPE or len(extents := node.call.args[SHAPE]) < 2:
        return False
    batch = (network.stated(next(iter(node.inputs.values()))) or (None,))[0]
    if isinstance(batch, Expr) and extents[0] == batch:
        return True
    return extents[0] in (-1, batch) and _holds_a_sample(network, node, extents[1:])


def without_batch(graph: Graph, nodes: Sequence[Node], closed: Sequence[Node]) -> Graph | None:
    """The graph in which the nodes' shapes lack their first extent, and the `closed` end in -1."""
    changed: Graph | None = graph
    for node in nodes:
        extents = node.call.args[SHAPE][1:]
        extents = (*extents[:-1], -1) if node in closed else extents
        changed = changed and with_arguments(changed, [node], SHAPE, extents)
    return changed


def batch_edit(node: Node, *, closes: bool) -> Edit | None:
    """The edit that does to a node's text what `without_batch` does to the node."""
    if (written := written_call(node)) is None:
        return None
    shape = written.values[SHAPE]
    span = written.span_of(shape)
    if not isinstance(shape, ast.Tuple | ast.List):
        is_plain = isinstance(shape, ast.Name | ast.Attribute)
        sliced = f"{span.text}[1:-1] + (-1,)" if closes else f"{span.text}[1:]"
        return Edit(span, sliced) if is_plain else None
    texts = [written.span_of(each).text for each in shape.elts[1:]]
    text = ", ".join([*texts[:-1], "-1"] if closes else texts)
    if span.start == written.span_of(shape.elts[0]).start:
        return Edit(span, text)
    return Edit(span, f"({text})" if isinstance(shape, ast.Tuple) and texts[1:] else f"[{text}]")


def leaves_rank_open(network: Network, node: Node) -> bool:
    """Whether the rest of the node's shape is a sample's, but too short to be taken as whole."""
    extents = node.call.args[SHAPE][1:]
    return len(extents) < _WHOLE and -1 not in extents and _holds_a_sample(network, node, extents)


def _holds_a_sample(network: Network, node: Node, extents: Sequence[Any]) -> bool:
    """Whether the extents may multiply to the number of elements in a sample of the input."""
    sizes = [*(network.stated(next(iter(node.inputs.values()))) or (None, None))][1:]
    if None in sizes or ... in extents or -1 in extents:
        return True
    return bool(prod(filter(None, sizes)) == prod(extents))
