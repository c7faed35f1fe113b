"""The programs of a step: its two halves, and both as one. Each is a traced function."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shapewright.diagnostics.numbers import checked_number
from shapewright.ir.composites.arithmetic import clamp
from shapewright.ir.nodes import DType
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, minimum, placeholder, where
from shapewright.ir.tensor.staging import staging
from shapewright.native.jit import value_and_grad
from shapewright.native.training.groups import Groups
from shapewright.native.training.objective import LOSS, Objective
from shapewright.native.training.state import STEPS, moment_key
from shapewright.tensor.functional import call

FACTORS = "step.factors"

_NORM_EPS = 1e-6  # That of torch.nn.utils.clip_grad_norm_.

Tensors = Mapping[str, Tensor]


def found(key: str) -> str:
    """The output for a parameter's gradient, or for a buffer's next value."""
    return f"found:{key}"


def updated(key: str) -> str:
    """The output that overwrites the input `key`."""
    return f"updated:{key}"


@dataclass(frozen=True)
class Update:
    """What becomes of the gradients."""

    groups: Groups
    clip_norm: float | None
    clip_value: float | None

    @staticmethod
    def of(groups: Groups, clip_norm: Any, clip_value: Any) -> Update:
        limits = {"clip_norm": clip_norm, "clip_value": clip_value}
        checked = (
            None if n is None else checked_number(k, n, float, least=0) for k, n in limits.items()
        )
        return Update(groups, *checked)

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
    return _traced(lambda given: _findings(objective, given), _inputs(objective))


def update_program(objective: Objective, update: Update) -> Program:
    """Takes what `gradient_program` gives, and updates the state."""
    state = {key: Tensor(objective.program.inputs[key]) for key in objective.changing}
    findings = {found(key): _like(found(key), each) for key, each in state.items()}
    inputs = {**findings, LOSS: placeholder(LOSS, ()), **state}
    inputs |= _optimizer_inputs(objective, update)
    return _traced(lambda given: _updates(objective, update, given), inputs)


def step_program(objective: Objective, update: Update) -> Program:
    """Both halves as one: it gives the loss, and updates the state."""

    def step(given: Tensors) -> Tensors:
        findings = _findings(objective, given)
        return {LOSS: findings[LOSS], **_updates(objective, update, {**given, **findings})}

    return _traced(step, _inputs(objective) | _optimizer_inputs(objective, update))


def _findings(objective: Objective, given: Tensors) -> Tensors:
    def loss(parameters: Tensors) -> tuple[Tensor, Tensors]:
        results = call(objective.program, parameters)
        return results.pop(LOSS), results

    parameters = {key: given[key] for key in objective.parameters}
    (value, buffers), slopes = value_and_grad(loss, has_aux=True)(parameters)
    return {LOSS: value, **{found(key): each for key, each in (buffers | slopes).items()}}


def _updates(objective: Objective, update: Update, given: Tensors) -> Tensors:
    slopes, length = update.clipped([given[found(key)] for key in objective.parameters])
    is_sound = abs(given[LOSS]) < math.inf
    # Without clipping, each gradient is used and freed before the next exists, so none can veto.
    if length is not None:
        is_sound &= length < math.inf
    outputs: dict[str, Tensor] = {}

    def assign(key: str, value: Tensor) -> Tensor:
        kept = outputs[updated(key)] = where(is_sound, value, given[key])
        return kept

    # Counting here keeps the count true to the state, even if the caller is interrupted.
    assign(STEPS, given[STEPS] + 1)
    for key in objective.buffers:
        assign(key, given[found(key)])
    shares = update.groups.split(given[FACTORS])
    for key, slope in zip(objective.parameters, slopes, strict=True):
        rule, factors = update.groups.rule(key), shares[update.groups.number(key)]
        old = {name: given[moment_key(name, key)] for name in rule.moments}
        # The parameter is computed from the moments as stored, so that nothing is computed twice.
        new = rule.accumulate(given[key], slope, old, factors)
        stored = {name: assign(moment_key(name, key), value) for name, value in new.items()}
        assign(key, rule.descend(given[key], slope, stored, factors))
    return outputs


def _inputs(objective: Objective) -> dict[str, Tensor]:
    return {name: Tensor(node) for name, node in objective.program.inputs.items()}


def _optimizer_inputs(objective: Objective, update: Update) -> dict[str, Tensor]:
    factors = placeholder(FACTORS, (len(update.groups.factors(0, 1)),))
    inputs = {FACTORS: factors, STEPS: placeholder(STEPS, (), DType.I64)}
    for key in objective.parameters:
        for name in (moment_key(each, key) for each in update.groups.rule(key).moments):
            inputs[name] = _like(name, Tensor(objective.program.inputs[key]))
    return inputs


def _traced(function: Callable[[Tensors], Tensors], inputs: Tensors) -> Program:
    with staging() as stage:
        outputs = function(inputs)
    ports = ({name: each.node for name, each in side.items()} for side in (inputs, outputs))
    return Program(next(ports), next(ports), origins=stage.origins)


def _like(name: str, tensor: Tensor) -> Tensor:
    return placeholder(name, tensor.shape, tensor.dtype)
