"""Finds the ONNX value of each node of a program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size
from shapewright.ir.nodes import Node, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor
from shapewright.onnx.sizes import Sizes
from shapewright.onnx.values import Value, Values

Operand: TypeAlias = Value | Tensor | Node | Sequence[Size] | None
"""A sequence of sizes stands for an int64 vector, and None for an input that is left out."""
Translation: TypeAlias = Value | Tensor | Node
"""A node's value, or else other IR to translate in its place."""


class Translator:
    """What rules are written against."""

    def __init__(
        self,
        program: Program,
        given: Mapping[Node, Value],
        rule: Callable[[Translator, Node], Translation],
    ) -> None:
        values = Values()
        self.constant = values.constant
        self.sizes = Sizes(values, [(given[node], node.shape) for node in program.inputs.values()])
        self._values, self._rule, self._origins = values, rule, program.origins
        self._known = dict(given)

    def op(self, op: str, *inputs: Operand, results: int = 1, **attributes: Any) -> Value:
        values = [None if each is None else self.value(each) for each in inputs]
        return self._values.op(op, *values, results=results, **attributes)

    def value(self, operand: Value | Tensor | Node | Sequence[Size]) -> Value:
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, Tensor | Node):
            return self.sizes.vector(operand)
        root, known = operand.node if isinstance(operand, Tensor) else operand, self._known
        for node in post_order([root], lambda each: () if each in known else each.operands):
            if node not in known:
                try:
                    known[node] = self.value(self._rule(self, node))
                except ShapewrightError as error:
                    span = self._origins.get(node)
                    raise (error.at(span) if span else error) from None
        return known[root]
