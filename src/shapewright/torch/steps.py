"""A network's step as a PyTorch function of its module's own tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from textwrap import dedent
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from shapewright import dims
from shapewright.dims import Size
from shapewright.generation import Step
from shapewright.ir.nodes import DType, Node
from shapewright.plan.torch_source.context import DTYPE_MARKER
from shapewright.plan.torch_source.literals import TORCH_DTYPES
from shapewright.plan.torch_source.statements import function_body

if TYPE_CHECKING:
    from shapewright.torch.modules import GraphModule

Weights = Mapping[str, torch.Tensor]


class Progress(NamedTuple):
    """How many positions have been fed, and what they left. No tensor is ever changed in place."""

    past: int = 0
    states: Sequence[torch.Tensor] = ()


def structure_of(module: nn.Module) -> list[tuple[str, str]]:
    """The path and class of each part of a network."""
    parts = module.named_modules(remove_duplicate=False)
    return [(path, type(part).__qualname__) for path, part in parts if path]


def plain_weights(module: GraphModule) -> Weights | None:
    """The tensors by state key; None if a layer was replaced or hooked, which a step would miss."""
    if structure_of(module) != module._built_structure:
        return None
    weights: dict[str, torch.Tensor] = {}
    for path, part in module.named_modules(remove_duplicate=False):
        if part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part):
            return None
        tensors = {**part._parameters, **part._buffers}
        weights |= {f"{path}.{name}": each for name, each in tensors.items() if each is not None}
    return weights


class StepFunction:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._helpers: dict[str, None] = {}
        inputs, outputs = step.program.inputs, list(step.program.outputs.values())
        self._states = [inputs[name] for name in step.states.values()]
        names = {node: f"x{number}" for number, node in enumerate(inputs.values())}
        body = function_body(self, names, outputs, f"return [{', '.join(['{}'] * len(outputs))}]")
        self._sizes = list(body.size_parameters)
        parameters = ", ".join(["self", "weights", *names.values(), *body.size_parameters.values()])
        lines = [*self._helpers, f"def step({parameters}):", *(f"    {x}" for x in body.lines)]
        namespace: dict[str, Any] = {"torch": torch, "F": functional, "nn": nn}
        exec(compile("\n".join(lines), "<shapewright step>", "exec"), namespace)
        self._function = namespace["step"]

    def __call__(
        self, module: GraphModule, weights: Weights, inputs: Sequence[torch.Tensor], at: Progress
    ) -> tuple[list[torch.Tensor], Progress]:
        """The outputs at the positions of `inputs`, which must fit the plan."""
        step, shapes = self._step, (x.shape for x in inputs)
        values = module.plan.match(dict(zip(module.plan.inputs, shapes, strict=True)))
        values[step.past] = at.past
        marker = inputs[0].new_empty(0, dtype=module._compute_dtype)
        states = at.states if at.past else [_blank(each, values, marker) for each in self._states]
        owner = SimpleNamespace(training=False, **{DTYPE_MARKER: marker})
        sizes = [dims.evaluate(size, values) for size in self._sizes]
        results = self._function(owner, weights, *inputs, *states, *sizes)
        count = len(results) - len(states)
        return results[:count], Progress(at.past + values[step.length], results[count:])

    def member(self, path: str) -> str:
        return f"weights[{path!r}]"

    def callee(self, path: str) -> tuple[str, Sequence[Size]]:
        raise AssertionError("a lowered program calls no modules")

    def include(self, helper: str) -> None:
        self._helpers[dedent(helper).strip()] = None


def _blank(state: Node, values: Mapping[str, int], marker: torch.Tensor) -> torch.Tensor:
    shape = [dims.value_of(size, lambda symbol: values[symbol.name]) for size in state.shape]
    name = TORCH_DTYPES[state.dtype].removeprefix("torch.")
    return marker.new_zeros(shape, dtype=None if state.dtype is DType.F32 else getattr(torch, name))
