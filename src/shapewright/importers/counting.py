"""Finds the number of steps of a loop whose condition compares a counter with a bound.

TensorFlow has only such loops, so it exports every recurrent layer with a mask as one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.folding import EXACT_RANGE
from shapewright.importers.raising.polynomials import number
from shapewright.importers.tracing import NeedsStepError, tracer
from shapewright.importers.values import Value, at_most
from shapewright.ir.nodes import DType, Node, Op, composite_name
from shapewright.ir.tensor import Tensor


class _Line(NamedTuple):
    """A whole number that is `start` in the first step, and then changes by `slope` in each."""

    start: Size
    slope: int


def holds(condition: Node) -> bool:
    """Whether a condition is true whatever the data. For sizes, the answer may be a guard."""
    found = tracer().folder.fold(condition, symbolic=True)
    return found is not None and bool(found.item())


def limits_of(goes_on: Node, position: Node, updates: Mapping[Node, Node]) -> list[Size]:
    """The loop ends after the least of these numbers of steps. `updates` are the next carries.

    It raises `NeedsStepError` if only running the loop can tell.
    """
    seen: list[tuple[_Line, DType]] = []

    def line(node: Node) -> _Line:
        if node.dtype not in EXACT_RANGE or node.dtype is DType.BOOL:
            raise NeedsStepError
        seen.append((found := unchecked(node), node.dtype))
        return found

    def unchecked(node: Node) -> _Line:
        if node is position:
            return _Line(0, 1)
        if node.op in (Op.CAST, Op.RESHAPE):
            return line(node.operands[0])
        if (value := number(node)) is not None and float(value).is_integer():
            return _Line(int(value), 0)
        if node.dtype.is_integer and not node.free:
            return _Line(Value(Tensor(node)).sizes()[0], 0)
        if node in updates:
            return _Line(line(node.operands[0]).start, _increment(node, updates[node]))
        if node.op not in (Op.ADD, Op.MUL):
            raise NeedsStepError
        a, b = map(line, node.operands)
        if node.op is Op.ADD:
            return _Line(a.start + b.start, a.slope + b.slope)
        if not isinstance(slope := a.slope * b.start + b.slope * a.start, int) or a.slope * b.slope:
            raise NeedsStepError
        return _Line(a.start * b.start, slope)

    def limit(less: Node, greater: Node, *, or_equal: bool) -> Size:
        a, b = line(less), line(greater)
        gap, closing = b.start - a.start + or_equal, a.slope - b.slope
        if closing <= 0:
            raise NeedsStepError
        steps = dims.ceil_div(gap, closing) + 1 if at_most(0, gap) else 1
        for (start, slope), dtype in seen:
            low, high = EXACT_RANGE[dtype]
            if not all(
                at_most(low, n) and at_most(n, high) for n in (start, start + slope * (steps - 1))
            ):
                raise NeedsStepError
        seen.clear()
        return steps

    def limits(node: Node) -> list[Size]:
        if holds(node):
            return []
        if node.op in (Op.RESHAPE, Op.MUL):
            return [each for operand in node.operands for each in limits(operand)]
        if node.op is Op.CMPLT or composite_name(node) == "less_equal":
            return [limit(*node.operands, or_equal=node.op is not Op.CMPLT)]
        if node.op is Op.XOR and node.operands[0].op is Op.CMPLT and holds(node.operands[1]):
            return [limit(*node.operands[0].operands[::-1], or_equal=True)]
        raise NeedsStepError

    return limits(goes_on)


def _increment(carry: Node, update: Node) -> int:
    if update.op is Op.ADD and carry in update.operands:
        value = number(update.operands[update.operands[0] is carry])
        if value is not None and float(value).is_integer():
            return int(value)
    raise NeedsStepError
