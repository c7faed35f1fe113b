"""ONNX operators as a graph of plain values. Only those that an output needs are written."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.nodes import DType, Node

# The numbers of TensorProto.DataType.
ELEMENT_TYPES = {
    DType.F32: 1,
    DType.I8: 3,
    DType.I32: 6,
    DType.I64: 7,
    DType.BOOL: 9,
    DType.F16: 10,
    DType.F64: 11,
    DType.BF16: 16,
}


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """An operator's first result. Without `op` it is `data`, comes from outside, or has `index`.

    `steps` are those of the scans that it depends on. An input of None is left out.
    """

    op: str | None = None
    inputs: tuple[Value | None, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    results: int = 1
    steps: frozenset[Node] = frozenset()
    data: Array | None = None
    body: Body | None = None
    index: int = 0
    """Which later result of its one input this is."""

    def result(self, index: int) -> Value:
        return Value(inputs=(self,), steps=self.steps, index=index) if index else self


@dataclass(frozen=True, slots=True)
class Body:
    """The subgraph of a Loop: its inputs and outputs, each with its dtype."""

    step: Node
    inputs: Sequence[tuple[Value, DType]]
    outputs: Sequence[tuple[Value, DType]]


class Values:
    """Makes values, and interns the equal ones."""

    def __init__(self) -> None:
        self._made: dict[object, Value] = {}

    def op(self, op: str, *inputs: Value | None, results: int = 1, **attributes: Any) -> Value:
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        value = Value(op, inputs, attributes, results, steps_of(inputs))
        return self._made.setdefault((op, inputs, repr(attributes), results), value)

    def constant(self, numbers: Any, dtype: DType = DType.I64) -> Value:
        with np.errstate(over="ignore"):
            data = np.array(numbers, NUMPY_DTYPES[dtype])
        return self._made.setdefault((dtype, data.shape, data.tobytes()), Value(data=data))


def steps_of(values: Iterable[Value | None]) -> frozenset[Node]:
    """The steps that any of the values depends on."""
    return frozenset().union(*(each.steps for each in values if each))


def needed_by(roots: Iterable[Value], within: Node | None = None) -> list[Value]:
    """Each value that the roots depend on, after those that it uses, also through a body.

    `within` is the step of a scan, to list only the values that depend on it.
    """
    order: dict[Value, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        value, is_ready = pending.pop()
        if is_ready:
            order[value] = None
        elif value not in order and (within is None or within in value.steps):
            inside = [each for each, _ in value.body.outputs] if value.body else []
            used = [each for each in (*value.inputs, *inside) if each]
            pending += [(value, True), *((each, False) for each in reversed(used))]
    return list(order)
