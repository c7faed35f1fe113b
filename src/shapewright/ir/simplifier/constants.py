"""Rules that compute what is known already."""

from __future__ import annotations

import numpy as np

from shapewright.dims import bounds
from shapewright.ir import build
from shapewright.ir.build.scalars import ARITHMETIC
from shapewright.ir.interpreter import evaluate
from shapewright.ir.interpreter.values import Values
from shapewright.ir.limits import DEFAULT_LIMITS
from shapewright.ir.nodes import ELEMENTWISE, RECIPE_MATH, DType, Node, Op, post_order
from shapewright.ir.simplifier.movement import MOVEMENT
from shapewright.ir.simplifier.patterns import Rule, filled, literal, repeated, scalar_under

MAX_FOLDED_ELEMENTS = 256


def _is_constant(node: Node) -> bool:
    """Whether `node` has one of the forms that folding gives."""
    if node.op is Op.RESHAPE and node.operands[0].op is Op.STACK:
        node = node.operands[0]
    if node.op is Op.STACK:
        return all(each.op is Op.CONST for each in node.operands)
    return literal(node) is not None


def _fold(node: Node) -> Node | None:
    if node.dtype not in ARITHMETIC or _is_constant(node):
        return None
    if not all(map(_is_constant, node.operands)):
        return None
    counts = (build.element_count(each.shape) for each in (node, *node.operands))
    if not all(isinstance(count, int) and count <= MAX_FOLDED_ELEMENTS for count in counts):
        return None
    if node.op in RECIPE_MATH:
        (array,) = evaluate([node])
    else:
        values = Values({}, DEFAULT_LIMITS)
        with np.errstate(all="ignore"):
            for each in post_order([node]):
                values.compute(each)
        array = values.copy_of(node)
    elements = [build.const(value, node.dtype) for value in array.ravel().tolist()]
    if len(set(elements)) == 1:
        return repeated(elements[0], node.shape)
    flat = build.stack(elements)
    return flat if flat.shape == node.shape else build.reshape(flat, node.shape)


def _fixed_interval(node: Node) -> Node | None:
    if node.dtype in (DType.BOOL, DType.I32, DType.I64):
        low, high = bounds(node.interval.low)[0], bounds(node.interval.high)[1]
        if low == high:
            return filled(node, low)
    return None


def _compute_before_expanding(node: Node) -> Node | None:
    scalars = [scalar for each in node.operands if (scalar := scalar_under(each))]
    if node.shape and len(scalars) == len(node.operands):
        return build.expand(build.rebuild(node, scalars), node.shape)
    return None


RULES: tuple[Rule, ...] = (
    (ELEMENTWISE | {Op.PARAM, Op.CALL, Op.STACK, Op.INDEX}, _fixed_interval),
    (ELEMENTWISE, _compute_before_expanding),
    (ELEMENTWISE | MOVEMENT | {Op.STACK, Op.CONCAT, Op.REDUCE}, _fold),
)
