"""Rewrites a graph until each node has a good spelling in PyTorch."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate

from shapewright.ir import build
from shapewright.ir.composites import COMPOSITES, arguments, decompose
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.tensor import Tensor
from shapewright.tensor.tracing import ITEM

SPLIT = "tuple.split"  # x; sizes, axis
UNBIND = "tuple.unbind"  # x


def prepare(roots: Sequence[Node]) -> list[Node]:
    """Equivalent roots, under which every composite has a template."""
    roots = _replace(roots, _without_template)
    return _replace(roots, _cut_at_once(post_order(roots)).get)


def torch_spelling(node: Node) -> str | Tensor | None:
    """The template of a declared composite, or else what to translate in its place."""
    spelling = COMPOSITES[node.attrs["name"]].torch
    if not callable(spelling):
        return spelling
    tensors, attributes = arguments(node)
    return spelling(*tensors, **attributes)


def _without_template(node: Node) -> Node | None:
    if node.op is not Op.COMPOSITE or node.attrs["name"] not in COMPOSITES:
        return None
    spelling = torch_spelling(node)
    if isinstance(spelling, str):
        return None
    return decompose(node) if spelling is None else spelling.node


def _replace(roots: Sequence[Node], choose: Callable[[Node], Node | None]) -> list[Node]:
    """Put `choose(node)` in each node's place, and go on inside it."""
    chosen = functools.cache(choose)
    done: dict[Node, Node] = {}
    for node in post_order(roots, lambda each: [new] if (new := chosen(each)) else each.operands):
        new = chosen(node)
        done[node] = done[new] if new else build.rebuild(node, [done[x] for x in node.operands])
    return [done[root] for root in roots]


def _cut_at_once(nodes: Sequence[Node]) -> dict[Node, Node]:
    """Read the pieces of a tensor from one split.

    The gradient of a lone slice is as large as its source, so taking n pieces one by one would
    cost n times that.
    """
    replacements: dict[Node, Node] = {}
    pieces: dict[tuple[Node, int], list[Node]] = defaultdict(list)
    for node in nodes:
        source = node.operands[0] if node.operands else node
        if node.op is Op.INDEX and [x.op for x in node.operands[1:]] == [Op.STEP]:
            if not source.free:
                rows = build.composite(UNBIND, [source], {}, source.dtype, source.shape)
                item = [rows, node.operands[1]]
                replacements[node] = build.composite(ITEM, item, {}, node.dtype, node.shape)
        elif node.op is Op.SHRINK and all(x.op is Op.CONST for x in node.operands[1:]):
            cut = [axis for axis, size in enumerate(node.shape) if size != source.shape[axis]]
            if len(cut) == 1:
                pieces[source, cut[0]].append(node)
    for (source, axis), parts in pieces.items():
        starts = {part: part.operands[1 + axis].attrs["value"] for part in parts}
        parts.sort(key=starts.__getitem__)
        sizes = tuple(part.shape[axis] for part in parts)
        if [0, *accumulate(sizes)] == [*map(starts.get, parts), source.shape[axis]]:
            attrs = {"sizes": sizes, "axis": axis}
            split = build.composite(SPLIT, [source], attrs, source.dtype, source.shape)
            for index, part in enumerate(parts):
                attrs = {"index": index}
                replacements[part] = build.composite(ITEM, [split], attrs, part.dtype, part.shape)
    return replacements
