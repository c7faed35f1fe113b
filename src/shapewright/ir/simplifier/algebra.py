"""Identities of the elementwise ops. One that holds only up to rounding or sign is not here."""

from __future__ import annotations

import math

from shapewright.ir import build
from shapewright.ir.build.scalars import ARITHMETIC, FLOATS, INTEGERS, scalar_of
from shapewright.ir.formulas import Term
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import DType, Node, Op
from shapewright.ir.simplifier.patterns import (
    COMMUTATIVE,
    Rule,
    filled,
    is_literal,
    known_range,
    literal,
)


def _neutral_operand(node: Node) -> Node | None:
    """x + -0.0 is x, but x + 0.0 turns -0.0 into 0.0."""
    x, other = node.operands
    if node.op is Op.MAX:
        neutral = -math.inf if node.dtype in FLOATS else WHOLE_RANGE[node.dtype][0]
    else:
        neutral = 1 if node.op in (Op.MUL, Op.DIV, Op.DIVF) else -0.0
    return x if is_literal(other, neutral) else None


def _absorbing_operand(node: Node) -> Node | None:
    other = node.operands[1]
    if node.dtype in FLOATS:
        return other if is_literal(other, math.nan) else None
    return other if node.op is Op.MUL and is_literal(other, 0) else None


def _is_idempotent(node: Node) -> bool:
    return node.op is Op.MAX or (node.dtype is DType.BOOL and node.op is not Op.XOR)


def _same_operand_twice(node: Node) -> Node | None:
    x, y = node.operands
    if x is not y:
        return None
    if node.op in (Op.XOR, Op.CMPLT, Op.MOD):
        return filled(node, 0)
    return x if _is_idempotent(node) else None


def _operand_repeats_below(node: Node) -> Node | None:
    """max(max(x, y), x), (x ^ y) ^ x, and the absorption and complement laws of bools."""
    for x, inner in (node.operands, node.operands[::-1]):
        if inner.op not in COMMUTATIVE or x not in inner.operands:
            continue
        rest = inner.operands[1] if inner.operands[0] is x else inner.operands[0]
        if node.op is inner.op is Op.XOR:
            return rest
        if node.op is inner.op and _is_idempotent(node):
            return inner
        if node.dtype is DType.BOOL and {node.op, inner.op} == {Op.ADD, Op.MUL}:
            return x
        if node.dtype is DType.BOOL and _negated(inner) is x:
            return filled(node, node.op is not Op.MUL)
    return None


def _merge_literals(node: Node) -> Node | None:
    inner, second = node.operands
    if inner.op is not node.op:
        return None
    x, first = inner.operands
    a, b = literal(first), literal(second)
    if a is None or b is None:
        return None
    if node.dtype in FLOATS and node.op is not Op.MAX:
        # Scaling up by a power of two does not round, and overflows only if the whole does.
        scales_up = abs(math.frexp(a)[0]) == 0.5 and abs(a) >= 1 and abs(b) >= 1
        is_finite = math.isfinite(scalar_of(a * b, node.dtype))
        if node.op is not Op.MUL or not (1 in (abs(a), abs(b)) or (scales_up and is_finite)):
            return None
    return build.elementwise(node.op, x, build.elementwise(node.op, first, second))


def _bool_maximum(node: Node) -> Node | None:
    return build.elementwise(Op.ADD, *node.operands) if node.dtype is DType.BOOL else None


def _nothing_is_beyond_infinity(node: Node) -> Node | None:
    a, b = map(literal, node.operands)
    is_never = (a is not None and not a < math.inf) or (b is not None and not b > -math.inf)
    return filled(node, False) if is_never else None


def _compare_with_bool_literal(node: Node) -> Node | None:
    a, b = node.operands
    if a.dtype is DType.BOOL and is_literal(b, True):
        return (Term(a) ^ True).node
    return b if a.dtype is DType.BOOL and is_literal(a, False) else None


def _negated(condition: Node) -> Node | None:
    is_negation = condition.op is Op.XOR and is_literal(condition.operands[1], True)
    return condition.operands[0] if is_negation else None


def _decided_choice(node: Node) -> Node | None:
    condition, chosen, otherwise = node.operands
    if chosen is otherwise or literal(condition) is not None:
        return chosen if literal(condition) else otherwise
    if positive := _negated(condition):
        return build.elementwise(Op.WHERE, positive, otherwise, chosen)
    sides = [
        side.operands[position] if side.op is Op.WHERE and side.operands[0] is condition else side
        for position, side in enumerate((chosen, otherwise), 1)
    ]
    return build.elementwise(Op.WHERE, condition, *sides)


def _choice_as_arithmetic(node: Node) -> Node | None:
    condition, chosen, otherwise = node.operands
    if node.dtype not in ARITHMETIC:
        return None
    if is_literal(chosen, 1) and is_literal(otherwise, 0):
        return build.cast(condition, node.dtype)
    if node.dtype is DType.BOOL:
        if is_literal(chosen, False) and is_literal(otherwise, True):
            return (Term(condition) ^ True).node
        if is_literal(otherwise, False) or otherwise is condition:
            return build.elementwise(Op.MUL, condition, chosen)
        if is_literal(chosen, True) or chosen is condition:
            return build.elementwise(Op.ADD, condition, otherwise)
    picks_larger = condition.op is Op.CMPLT and condition.operands == (otherwise, chosen)
    if picks_larger and node.dtype not in FLOATS:
        return build.elementwise(Op.MAX, otherwise, chosen)
    return None


def _same_dtype(node: Node) -> Node | None:
    return node.operands[0] if node.operands[0].dtype is node.dtype else None


def _lossless_middle_cast(node: Node) -> Node | None:
    (middle,) = node.operands
    if middle.op is not Op.CAST or not {node.dtype, middle.dtype} <= set(ARITHMETIC):
        return None
    (source,) = middle.operands
    if source.dtype is DType.F32 and middle.dtype is DType.F64:
        return build.cast(source, node.dtype)
    if source.dtype.is_float:
        return None
    low, high = known_range(source)
    least, most = WHOLE_RANGE.get(middle.dtype, (-(2**24), 2**24))
    return build.cast(source, node.dtype) if least <= low and high <= most else None


def _bits_and_back(node: Node) -> Node | None:
    """Only from a float: an integer that reads as NaN does not come back."""
    (bits,) = node.operands
    if bits.op is Op.BITCAST and bits.dtype in INTEGERS and bits.operands[0].dtype is node.dtype:
        return bits.operands[0]
    return None


RULES: tuple[Rule, ...] = (
    ({Op.DETACH, Op.STAGE}, lambda node: node.operands[0]),
    (COMMUTATIVE | {Op.SHL, Op.DIV, Op.DIVF}, _neutral_operand),
    (COMMUTATIVE, _absorbing_operand),
    (COMMUTATIVE | {Op.CMPLT, Op.MOD}, _same_operand_twice),
    ({Op.MAX}, _bool_maximum),
    (COMMUTATIVE, _operand_repeats_below),
    (COMMUTATIVE, _merge_literals),
    ({Op.CMPLT}, _nothing_is_beyond_infinity),
    ({Op.CMPLT}, _compare_with_bool_literal),
    ({Op.WHERE}, _decided_choice),
    ({Op.WHERE}, _choice_as_arithmetic),
    ({Op.CAST, Op.BITCAST}, _same_dtype),
    ({Op.CAST}, _lossless_middle_cast),
    ({Op.BITCAST}, _bits_and_back),
)
