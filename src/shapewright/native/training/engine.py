"""A trainer's arrays and code. Whatever it is given has been checked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shapewright.ir.arrays import Array
from shapewright.ir.passes import bind
from shapewright.native.model import KernelTiming
from shapewright.native.settings import Settings
from shapewright.native.training import programs
from shapewright.native.training.batches import Batch
from shapewright.native.training.code import Code, Values, Workspace
from shapewright.native.training.locks import Locks
from shapewright.native.training.losses import Loss
from shapewright.native.training.objective import (
    KEY,
    LOSS,
    Objective,
    evaluation,
    training_objective,
)
from shapewright.native.training.programs import FACTORS, Update, found, updated
from shapewright.native.training.state import STEPS, moment_key, zeros_like
from shapewright.plan import Plan


class Engine:
    """`key` and `factors` are for the caller to fill before each step."""

    def __init__(
        self,
        plan: Plan,
        loss: Loss,
        output: str,
        update: Update,
        start: Mapping[str, Array],
        settings: Settings,
    ) -> None:
        self.locks = Locks()
        self.objective = objective = training_objective(plan, loss, output)
        owners = {key: entry.tied_to or key for key, entry in plan.state.items()}
        _, own = zeros_like({owner: start[owner] for owner in owners.values()})
        for key, array in own.items():
            array[...] = start[key]
        self.state = {key: own[owner] for key, owner in owners.items()}
        names = update.optimizer.moments
        _, self.moments = zeros_like(
            {moment_key(name, key): own[key] for key in objective.parameters for name in names}
        )
        self.steps: Array = np.zeros((), np.int64)
        self._changing = {key: own[key] for key in objective.changing}
        self._changing |= self.moments | {STEPS: self.steps}
        self._constants = {key: own[key] for key in own.keys() - self._changing.keys()}
        self.key, self._loss = np.zeros((), np.int64), np.zeros((), np.float32)
        self.factors = np.zeros(len(update.optimizer.factors(0, 1)), np.float32)
        arrays = {**own, **self._changing, KEY: self.key, FACTORS: self.factors, LOSS: self._loss}

        def at(values: Mapping[str, int]) -> Objective:
            return replace(objective, program=bind(objective.program, values))

        whole, halves = Workspace(plan, settings, arrays), Workspace(plan, settings, dict(arrays))
        label = f"{loss} {output} {objective.changing}"
        in_place = {updated(key): key for key in self._changing}
        self._halves = halves
        self._step = Code(
            whole,
            f"step {label} {update}",
            lambda values: programs.step_program(at(values), update),
            in_place,
        )
        self._gradients = Code(
            halves, f"gradients {label}", lambda values: programs.gradient_program(at(values))
        )
        self._update = Code(
            halves,
            f"update {label} {update}",
            lambda _: programs.update_program(objective, update),
            in_place,
        )
        self._evaluation = Code(
            whole,
            f"evaluation {label}",
            lambda values: bind(evaluation(plan, loss, output, objective.changing), values),
        )
        self._codes = (self._step, self._gradients, self._update, self._evaluation)

    @property
    def compilations(self) -> int:
        return sum(code.compilations for code in self._codes)

    def code_for_steps(self, *, is_split: bool) -> Code:
        return self._gradients if is_split else self._step

    def step(self, batch: Batch, reduce: Callable[[Array], object] | None) -> float:
        if reduce is None:
            step = self._step.at(batch.values)
            with self.locks.updating:
                step.run(batch.arrays)
            return float(self._loss)
        reduce(self._find(batch))
        update = self._update.at(())
        with self.locks.updating:
            update.run([])
        return float(self._halves.arrays[LOSS])

    def evaluate(self, batch: Batch) -> tuple[float, Array]:
        output = np.empty(batch.output_shape, np.float32)
        self._evaluation.at(batch.values).run(batch.arrays, [output])
        return float(self._loss), output

    def gradients(self, batch: Batch) -> dict[str, Array]:
        self._find(batch)
        wanted = set(self.objective.parameters)
        return {key: self._halves.arrays[found(key)].copy() for key in self.state if key in wanted}

    def profile(self, batch: Batch, repeats: int) -> list[KernelTiming]:
        before = {key: array.copy() for key, array in self._changing.items()}
        step = self._step.at(batch.values)
        with self.locks.updating:
            try:
                return step.profile(batch.arrays, repeats)
            finally:
                for key, array in before.items():
                    self._changing[key][...] = array

    def load(self, arrays: Mapping[str, Array], history: Sequence[Values]) -> None:
        """Take the state, the moments and the count of steps from `arrays`."""
        for key, array in (self._changing | self._constants).items():
            array[...] = arrays[key]
        # Code holds packed copies of the constants.
        self._evaluation.reset([])
        self._step.reset(history)
        self._gradients.reset(history)

    def _find(self, batch: Batch) -> Array:
        findings = self._findings
        self._gradients.at(batch.values).run(batch.arrays)
        return findings

    @functools.cached_property
    def _findings(self) -> Array:
        """The floats that pass between the halves of a step, as one array. Integers lie apart."""
        like = {LOSS: self._loss} | {found(key): self.state[key] for key in self.objective.changing}
        block, floats = zeros_like({name: a for name, a in like.items() if a.dtype == np.float32})
        _, others = zeros_like({name: a for name, a in like.items() if name not in floats})
        self._halves.arrays.update(floats | others)
        return block.view(np.float32)
