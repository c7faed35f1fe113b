"""Operators that choose or repeat a subgraph."""

from __future__ import annotations

from shapewright.importers.onnx.calling import Operand
from shapewright.importers.onnx.graphs import Graph
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value


@operator("Identity", exact=True, sequences=True)
def identity(x: Operand) -> Operand:
    return x


@operator("If", sequences=True)
def if_(condition: Value, *, then_branch: Graph, else_branch: Graph) -> tuple[Operand, ...]:
    return tuple((then_branch if condition.item() else else_branch)({}))
