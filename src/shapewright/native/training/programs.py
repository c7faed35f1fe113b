"""The programs of a step: its two halves, and both as one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shapewright.ir import build
from shapewright.ir.composites.arithmetic import clamp
from shapewright.ir.gradient.reverse import gradients_with_origins
from shapewright.ir.nodes import DType, Node, Op
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, minimum, placeholder, where
from shapewright.native.training.objective import LOSS, Objective
from shapewright.native.training.optimizers import Optimizer
from shapewright.native.training.state import STEPS, moment_key

FACTORS = "step.factors"

_NORM_EPS = 1e-6  # That of torch.nn.utils.clip_grad_norm_.


def found(key: str) -> str:
    """The output for a parameter's gradient, or for a buffer's next value."""
    return f"found:{key}"


def updated(key: str) -> str:
    """The output that overwrites the input `key`."""
    return f"updated:{key}"


@dataclass(frozen=True)
class Update:
    """What becomes of the gradients."""

    optimizer: Optimizer
    clip_norm: float | None
    clip_value: float | None

    def clipped(self, slopes: Sequence[Tensor]) -> tuple[Sequence[Tensor], Tensor | None]:
        """The gradients to descend by, and their joint length if clipping has to find it."""
        if self.clip_value is not None:
            slopes = [clamp(each, low=-self.clip_value, high=self.clip_value) for each in slopes]
        if self.clip_norm is None or not slopes:
            return slopes, None
        first, *others = ((each * each).sum() for each in slopes)
        length = sum(others, first).sqrt()
        scale = minimum(self.clip_norm / (length + _NORM_EPS), 1)
        return [each * scale for each in slopes], length


def gradient_program(objective: Objective) -> Program:
    """Gives the loss and what is `found` for each key, and changes nothing."""
    program = objective.program
    loss = program.outputs[LOSS]
    parameters = [program.inputs[key] for key in objective.parameters]
    slopes, origins = gradients_with_origins(loss, parameters, program.origins)
    values = [*(program.outputs[key] for key in objective.buffers), *slopes]
    results = dict(zip(map(found, objective.changing), values, strict=True))
    return replace(program, outputs={LOSS: loss, **results}, origins=origins)


def step_program(objective: Objective, update: Program) -> Program:
    """Both halves as one: it gives the loss, and updates the state."""
    first = gradient_program(objective)

    def result(node: Node) -> Node | None:
        return first.outputs.get(node.attrs["name"]) if node.op is Op.INPUT else None

    second = update.with_nodes(build.rewrite(update.roots, result))
    state = {name: node for name, node in update.inputs.items() if name not in first.outputs}
    outputs = {LOSS: first.outputs[LOSS], **second.outputs}
    return replace(first, inputs={**first.inputs, **state}, outputs=outputs)


def update_program(objective: Objective, update: Update) -> Program:
    """Takes what `gradient_program` gives, and updates the state."""
    state = {key: objective.program.inputs[key] for key in objective.changing}
    results = {found(key): _like(found(key), node) for key, node in state.items()}
    results[LOSS] = placeholder(LOSS, ()).node
    optimizer = update.optimizer
    factors = placeholder(FACTORS, (len(optimizer.factors(optimizer.lr, 1)),))
    inputs = {**results, **state, FACTORS: factors.node}
    outputs: dict[str, Node] = {}
    slopes, length = update.clipped([Tensor(results[found(key)]) for key in objective.parameters])
    is_sound = abs(Tensor(results[LOSS])) < math.inf
    # Without clipping, each gradient is used and freed before the next exists, so none can veto.
    if length is not None:
        is_sound &= length < math.inf

    def assign(key: str, value: Tensor) -> Tensor:
        kept = where(is_sound, value, Tensor(inputs[key]))
        outputs[updated(key)] = kept.node
        return kept

    # Counting here keeps the count true to the state, even if the caller is interrupted.
    steps = placeholder(STEPS, (), DType.I64)
    inputs[STEPS] = steps.node
    assign(STEPS, steps + 1)
    for key in objective.buffers:
        assign(key, Tensor(results[found(key)]))
    for key, slope in zip(objective.parameters, slopes, strict=True):
        keys = {name: moment_key(name, key) for name in optimizer.moments}
        inputs |= {each: _like(each, inputs[key]) for each in keys.values()}
        parameter, old = Tensor(inputs[key]), {name: Tensor(inputs[keys[name]]) for name in keys}
        # The parameter is computed from the moments as stored, so that nothing is computed twice.
        new = optimizer.accumulate(parameter, slope, old, factors)
        stored = {name: assign(keys[name], value) for name, value in new.items()}
        assign(key, optimizer.descend(parameter, slope, stored, factors))
    return Program(inputs, outputs)


def _like(name: str, node: Node) -> Node:
    return placeholder(name, node.shape, node.dtype).node
