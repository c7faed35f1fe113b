"""Nodes that stand in for faulty calls, so that the rest of a graph can still be checked."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from shapewright.diagnostics import Span
from shapewright.operators import Call, Operator
from shapewright.plan import Node, Ref

_IDENTITY = "<failed>"
_ANYTHING = "x*:any -> out:any"


def placeholder_node(name: str, refs: Sequence[Ref], span: Span, like: Operator | None) -> Node:
    """A node that claims only what holds whatever the call's arguments were meant to be.

    That is the shape pattern of the operator `like`, if it maps one tensor to one; else nothing.
    """
    if like and len(refs) == 1 and like.uses_current and _has_one_output(like):
        operator = _stand_in(like.alias, like.shape)
        inputs = {like.inputs[0].name: refs[0]}
    else:
        operator = _stand_in(like.alias if like else "call", _ANYTHING)
        inputs = {f"x{k}": ref for k, ref in enumerate(refs)}
    return Node(name, Call(operator, {}, {}, (), None, (operator.outputs[0].name,)), inputs, span)


def is_placeholder(node: Node) -> bool:
    """Whether `node` stands in for a faulty call."""
    return node.call.operator.identity == _IDENTITY


def _has_one_output(operator: Operator) -> bool:
    return len(operator.outputs) == 1 and operator.outputs_from is None


@cache
def _stand_in(alias: str, shape: str) -> Operator:
    return Operator(alias, shape=shape, summary="A faulty call.", identity=_IDENTITY)
