"""Elementwise formulas in Python's notation, one node per operator and nothing rearranged."""

from __future__ import annotations

from dataclasses import dataclass

from shapewright.ir import build
from shapewright.ir.nodes import DType, Node, Op, Scalar


@dataclass(frozen=True, slots=True)
class Term:
    """A node with operators. A Python number beside it takes its dtype and shape."""

    node: Node

    def like(self, other: Term | Scalar) -> Term:
        """`other`, made a constant of this dtype and shape if it is a number."""
        if isinstance(other, Term):
            return other
        return Term(build.full(other, self.node.dtype, self.node.shape))

    def apply(self, op: Op, *others: Term | Scalar) -> Term:
        """An elementwise op with this as its first operand."""
        return Term(build.elementwise(op, self.node, *(self.like(each).node for each in others)))

    def cast(self, dtype: DType) -> Term:
        return Term(build.cast(self.node, dtype))

    def bitcast(self, dtype: DType) -> Term:
        return Term(build.bitcast(self.node, dtype))

    def recip(self) -> Term:
        return self.apply(Op.RECIP)

    def __add__(self, other: Term | Scalar) -> Term:
        return self.apply(Op.ADD, other)

    def __mul__(self, other: Term | Scalar) -> Term:
        return self.apply(Op.MUL, other)

    def __neg__(self) -> Term:
        return self * -1

    def __sub__(self, other: Term | Scalar) -> Term:
        return self + -other

    def __truediv__(self, other: Term | Scalar) -> Term:
        return self.apply(Op.DIVF, other)

    def __floordiv__(self, other: Term | Scalar) -> Term:
        return self.apply(Op.DIV, other)

    def __mod__(self, other: Term | Scalar) -> Term:
        return self.apply(Op.MOD, other)

    def __xor__(self, other: Term | Scalar) -> Term:
        return self.apply(Op.XOR, other)

    def __lt__(self, other: Term | Scalar) -> Term:
        return self.apply(Op.CMPLT, other)

    def __gt__(self, other: Term | Scalar) -> Term:
        return self.like(other) < self


def where(condition: Term, chosen: Term | Scalar, otherwise: Term | Scalar) -> Term:
    """`chosen` if `condition`, else `otherwise`. Two numbers are taken as bools."""
    model = next((each for each in (chosen, otherwise) if isinstance(each, Term)), condition)
    return condition.apply(Op.WHERE, model.like(chosen), model.like(otherwise))
