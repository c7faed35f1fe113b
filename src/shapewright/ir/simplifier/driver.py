"""Applies the table of rules until none fits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from shapewright.ir import build
from shapewright.ir.calls import check_expansion, inline
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.intervals import WHOLE_RANGE, interval
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.simplifier import algebra, constants, integers, movement
from shapewright.ir.simplifier.patterns import COMMUTATIVE, Rewrite, literal

RULES = (*constants.RULES, *algebra.RULES, *integers.RULES, *movement.RULES)

_REWRITES: dict[Op, list[Rewrite]] = defaultdict(list)
for _ops, _rewrite in RULES:
    for _op in _ops:
        _REWRITES[_op].append(_rewrite)


def count_ops(roots: Sequence[Node]) -> int:
    """How many nodes lie under `roots`, not counting params, literals and picked results."""
    return sum(node.op not in (Op.CONST, Op.PARAM, Op.RESULT) for node in post_order(roots))


def simplify(roots: Sequence[Node], limits: Limits = DEFAULT_LIMITS) -> list[Node]:
    """Nodes with the same bits for all params within their limits, and no more ops.

    Nothing under a load changes, since that could move it. Calls are inlined where that pays.
    """
    candidates = [_rewritten(roots), list(roots)]
    if any(node.op is Op.CALL for node in post_order(roots)):
        try:
            check_expansion(roots, limits)
        except InvalidProgramError:
            return min(candidates, key=count_ops)
        inlined = inline(roots, opaque=_is_opaque)
        candidates.insert(0, _rewritten([inlined[root] for root in roots]))
    return min(candidates, key=count_ops)


def _is_opaque(node: Node) -> bool:
    return node.op is Op.LOAD or any(variable.op is Op.RANGE for variable in node.free)


def _rewritten(roots: Sequence[Node]) -> list[Node]:
    simplest: dict[Node, Node] = {}
    age: dict[Node, int] = {}
    successor: dict[Node, Node] = {}
    pending = list(reversed(roots))
    while pending:
        node = pending[-1]
        if node in simplest:
            pending.pop()
        elif node in successor:
            simplest[node] = simplest[successor.pop(node)]
        elif _is_opaque(node):
            simplest[node], age[node] = node, len(age)
        elif waiting := [each for each in reversed(node.operands) if each not in simplest]:
            pending += waiting
        else:
            operands = [simplest[each] for each in node.operands]
            if node.op in COMMUTATIVE:  # One order, so that a + b and b + a become one node.
                operands.sort(key=lambda each: (literal(each) is not None, age[each]))
            following = build.rebuild(node, operands)
            if following is node:
                following = _improved(node)
            if following is node:
                simplest[node], age[node] = node, len(age)
            else:
                successor[node] = following
                pending.append(following)
    return [simplest[root] for root in roots]


def _improved(node: Node) -> Node:
    """The first rule's result that keeps every bounds proof above `node` valid."""
    for rewrite in _REWRITES.get(node.op, ()):
        try:
            result = rewrite(node)
        except InvalidProgramError as error:
            if error.code != "E_UIR_BOUNDS":
                raise
            continue  # The rule's new offset is right, but the format's intervals can't show it.
        if result and result is not node and _is_no_wider(result, node):
            return result
    return node


def _is_no_wider(new: Node, old: Node) -> bool:
    if old.dtype not in WHOLE_RANGE or new.interval == old.interval:
        return True
    is_numeric = all(isinstance(end, int) for end in old.interval)
    (low, high), (least, most) = interval(new), interval(old)
    return is_numeric and least <= low and high <= most
