"""A recurrent layer that is spelled out, or unrolled, multiplies one step's input at a time.

One product of the whole sequence, before the loop, reads the weights once and not at each step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from shapewright.ir import build
from shapewright.ir.composites import apply
from shapewright.ir.nodes import Node, Op, composite_name


def _projection(node: Node) -> str | None:
    """The composite's name, if it multiplies rows by one matrix."""
    name = composite_name(node)
    return name if name in ("matmul", "linear") and len(node.operands[1].shape) == 2 else None


def raised_projection(root: Node) -> Node | None:
    if not (name := _projection(root)):
        return None
    row, *weights = root.operands
    if row.op not in (Op.GATHER, Op.INDEX) or len(row.operands) != 2:
        return None
    sequence, position = row.operands
    if position.shape or any(x.free for x in (sequence, *weights)):
        return None
    if not any(step.attrs.get("length") == sequence.shape[0] for step in position.free):
        return None  # A few steps may pick from a large table.
    return build.rebuild(row, [apply(name, [sequence, *weights], root.attrs), position])


def unrolled_projections(nodes: Iterable[Node]) -> dict[Node, Node]:
    """What replaces each product, where every step of a sequence meets the same weights."""
    layers = defaultdict[tuple[Node, int], dict[Node, Node]](dict)
    for node in nodes:
        if (name := _projection(node)) and not node.free:
            row, *weights = node.operands
            if found := _step(row):
                step, axis = found
                layers[apply(name, [step.operands[0], *weights], node.attrs), axis][node] = step
    replaced = {}
    for (whole, axis), steps in layers.items():
        if len(set(steps.values())) == whole.shape[axis]:
            for node, step in steps.items():
                part = build.shrink(whole, step.operands[1:], (*step.shape[:-1], whole.shape[-1]))
                replaced[node] = build.reshape(part, node.shape)
    return replaced


def _step(row: Node) -> tuple[Node, int] | None:
    """The slice that `row` is, and its axis, if that is one position with all its features."""
    step = row
    while step.op is Op.RESHAPE:
        step = step.operands[0]
    if step.op is not Op.SHRINK:
        return None
    shape = step.operands[0].shape
    cut = [axis for axis, size in enumerate(shape) if size != step.shape[axis]]
    if len(cut) != 1 or step.shape[cut[0]] != 1 or not row.shape[-1] == step.shape[-1] == shape[-1]:
        return None
    return step, cut[0]
