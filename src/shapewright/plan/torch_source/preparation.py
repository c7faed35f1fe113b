"""Rewrites a graph until each node has a good spelling in PyTorch."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate

from shapewright.ir import build
from shapewright.ir.composites import COMPOSITES, arguments, decompose
from shapewright.ir.merging import merge_scans
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.tensor import Tensor
from shapewright.plan.torch_source.spellings import spelling_of

SPLIT = "torch.split"  # x; sizes, axis. It has a result for each size
UNBIND = "torch.unbind"  # x. The same value as a list of its rows, which only `index` reads


def prepare(roots: Sequence[Node]) -> list[Node]:
    """Equivalent roots, under which every composite has a template and every step one scan."""
    roots = _replace(roots, _without_template)
    if any(node.op is Op.SCAN for node in post_order(roots)):
        roots = list(map(merge_scans(roots).__getitem__, roots))
    return _replace(roots, _cut_at_once(post_order(roots)).get)


def torch_spelling(node: Node) -> str | Tensor | tuple[Tensor, ...] | None:
    """The template of a declared composite, or else what to translate in its place."""
    spelling = spelling_of(node.attrs["name"]).call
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
    if isinstance(spelling, tuple):
        return build.tuple_of([each.node for each in spelling])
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
            if node.operands[1] not in source.free:
                rows = build.composite(UNBIND, [source], {}, source.dtype, source.shape)
                replacements[node] = build.index(rows, node.operands[1:])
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
            types = [(part.dtype, part.shape) for part in parts]
            split = build.composite_with_results(SPLIT, [source], attrs, types)
            replacements |= zip(parts, build.results(split), strict=True)
    return replacements
