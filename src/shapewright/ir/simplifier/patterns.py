"""What the rules are written with."""

from __future__ import annotations

from collections.abc import Callable, Collection

from shapewright.ir import build
from shapewright.ir.intervals import interval
from shapewright.ir.nodes import Node, Op, Scalar, Shape

Rewrite = Callable[[Node], Node | None]
"""Gives an equal node, or None. The operands of its argument are as simple as they get."""
Rule = tuple[Collection[Op], Rewrite]

COMMUTATIVE = frozenset({Op.ADD, Op.MUL, Op.MAX, Op.XOR})
"""The driver puts a literal operand of these on the right."""


def scalar_under(node: Node) -> Node | None:
    """The scalar that every element of `node` is, if `node` is one or an expansion of one."""
    source = node.operands[0] if node.op is Op.EXPAND else node
    return None if source.shape else source


def repeated(scalar: Node, shape: Shape) -> Node:
    """`scalar` in every place of `shape`."""
    return build.expand(scalar, shape) if shape else scalar


def literal(node: Node) -> Scalar | None:
    """The value of a literal, or of an expansion of one."""
    scalar = scalar_under(node)
    return scalar.attrs["value"] if scalar and scalar.op is Op.CONST else None


def is_literal(node: Node, value: Scalar) -> bool:
    """Whether `node` is that literal. The two zeros of a float differ."""
    return scalar_under(node) is build.const(value, node.dtype)


def filled(like: Node, value: Scalar) -> Node:
    """A constant with the dtype and shape of `like`."""
    return build.full(value, like.dtype, like.shape)


def known_range(node: Node) -> tuple[int, int]:
    """The interval of an integer or bool node, which unlike the format's sees through `expand`."""
    return interval(node.operands[0] if node.op is Op.EXPAND else node)


def literal_offsets(node: Node) -> list[int] | None:
    """The offsets of a `shrink` or `index`, if all are literals."""
    offsets = node.operands[1:]
    if all(offset.op is Op.CONST for offset in offsets):
        return [offset.attrs["value"] for offset in offsets]
    return None
