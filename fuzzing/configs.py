"""A network as data that is easy to grow and to shrink, and its text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from unittest import mock

import shapewright as sw
from shapewright.plan import Plan
from shapewright.plan.solving import explanation


class Input(NamedTuple):
    """An extent is a number, the name of a symbol, or `...` for the solver to find."""

    dtype: str
    shape: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('...' if n is ... else str(n) for n in self.shape)}]"


class Step(NamedTuple):
    """One call. `operands` names the tensor for each port."""

    results: tuple[str, ...]
    operator: str
    operands: Mapping[str, str]
    arguments: Mapping[str, Any]
    unpacks: bool = False

    def __str__(self) -> str:
        parts = [f"{port}={name}" for port, name in self.operands.items()]
        parts += [f"{name}={value!r}" for name, value in self.arguments.items()]
        targets = ", ".join(self.results) + "," * (self.unpacks and len(self.results) == 1)
        return f"{targets} = {self.operator}({', '.join(parts)})"


@dataclass(frozen=True)
class Config:
    """Whatever no step reads is an output."""

    inputs: Mapping[str, Input] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        inputs = ", ".join(f"{name}={each}" for name, each in self.inputs.items())
        outputs = ", ".join(f"{name}=..." for name in self.outputs)
        return "\n".join([f"input({inputs})", f"output({outputs})", *map(str, self.steps)])

    @property
    def read(self) -> set[str]:
        return {name for step in self.steps for name in step.operands.values()}

    @property
    def outputs(self) -> list[str]:
        read = self.read
        return [name for step in self.steps for name in step.results if name not in read]

    def without_unread_inputs(self) -> Config:
        read = self.read
        return replace(self, inputs={n: each for n, each in self.inputs.items() if n in read})

    def solved(self) -> Plan | None:
        """The plan, or None if the solver refuses it."""
        # Most guesses are wrong, and working out why would take most of the fuzzer's time.
        refusal = [sw.ShapewrightError("E_CONSTRAINT", "not explained")]
        with mock.patch.object(explanation, "explain", lambda *_, **__: refusal):
            try:
                return sw.resolve(str(self))
            except sw.ShapewrightError as error:
                if error.code == "E_INTERNAL":
                    raise
                return None

    def tensors(self, plan: Plan) -> dict[str, Input]:
        """The dtype and the solved shape of every tensor, oldest first."""
        found = {name: Input(port.dtype, port.shape) for name, port in plan.inputs.items()}
        for step, node in zip(self.steps, plan.nodes, strict=True):
            for name, port in zip(step.results, node.outputs, strict=True):
                found[name] = Input(node.dtypes[port], node.output_shapes[port])
        return found


def nearest_sizes(plan: Plan, wishes: Mapping[str, int]) -> dict[str, int] | None:
    """Values for the plan's symbols that it accepts, close to the wishes."""
    sizes = {name: wishes[name] for name in plan.symbols}
    for name in sizes:
        if plan.conditions.broken(sizes):
            sizes[name] = [sizes[name], *plan.conditions.nearest(name, sizes)][-1]
    return None if plan.conditions.broken(sizes) else sizes
