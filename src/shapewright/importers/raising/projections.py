"""A recurrent layer that a loop spells out multiplies one step's input at a time.

One product of the whole sequence, before the loop, reads the weights once and not at each step.
"""

from __future__ import annotations

from shapewright.ir import build
from shapewright.ir.composites import apply
from shapewright.ir.nodes import Node, Op, composite_name


def raised_projection(root: Node) -> Node | None:
    if (name := composite_name(root)) not in ("matmul", "linear"):
        return None
    row, *weights = root.operands
    if row.op not in (Op.GATHER, Op.INDEX) or len(row.operands) != 2:
        return None
    sequence, position = row.operands
    if position.shape or len(weights[0].shape) != 2 or any(x.free for x in (sequence, *weights)):
        return None
    if not any(step.attrs.get("length") == sequence.shape[0] for step in position.free):
        return None  # A few steps may pick from a large table.
    return build.rebuild(row, [apply(name, [sequence, *weights], root.attrs), position])
