"""A trainer's arrays and code. Whatever it is given has been checked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapewright.ir.arrays import Array
from shapewright.ir.program import Program
from shapewright.module import Module
from shapewright.native.dispatch import Dispatcher, Transform, Values
from shapewright.native.profiling import KernelTiming, kernel_timings
from shapewright.native.settings import Settings
from shapewright.native.training import programs
from shapewright.native.training.batches import Batch
from shapewright.native.training.locks import Locks
from shapewright.native.training.losses import Loss
from shapewright.native.training.objective import KEY, LOSS, evaluation, training_objective
from shapewright.native.training.optimizers import SGD, Adam, AdamW
from shapewright.native.training.programs import FACTORS, Update, found, updated
from shapewright.native.training.state import STEPS, moment_key, zeros_like

MAX_SHAPES = 4
"""So many shapes of batch get code of their own. With one more, generic code serves them all."""


class Engine:
    """`key` and `factors` are for the caller to fill before each step."""

    def __init__(
        self,
        module: Module,
        loss: Loss,
        output: str,
        update: Update,
        start: Mapping[str, Array],
        settings: Settings,
    ) -> None:
        self.locks = Locks()
        self.objective = objective = training_objective(module, loss, output)
        owners = {key: entry.tied_to or key for key, entry in module.state.items()}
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

        self._halves = halves = dict(arrays)
        in_place = {updated(key): key for key in self._changing}
        forward = module.derived(objective.program)

        @functools.cache
        def updating(parameters: tuple[str, ...] = objective.parameters) -> Module:
            some = replace(objective, parameters=parameters)
            return Module.of(programs.update_program(some, update))

        def step(bound: Program) -> Program:
            return programs.step_program(replace(objective, program=bound), updating().program)

        def gradients(bound: Program) -> Program:
            return programs.gradient_program(replace(objective, program=bound))

        def evaluating(bound: Program) -> Program:
            return evaluation(bound, loss, output, objective.changing)

        def dispatcher(of: Module, held: Mapping[str, Array], **options: Any) -> Dispatcher:
            return Dispatcher(of, held, settings, specialise=MAX_SHAPES, resident=held, **options)

        # The loss is in the IR of `forward`, and the optimizer in that of `updating`. Our own
        # optimizers treat every parameter alike, so tracing one is enough to identify them.
        is_ours = type(update.optimizer) in (SGD, Adam, AdamW)
        rule = (updating(objective.parameters[:1]) if is_ours else updating()).digest
        stepping = Transform(rule and f"step {rule}", step)
        judging = Transform(forward.digest and f"evaluation {output} {forward.digest}", evaluating)
        self._step = dispatcher(forward, arrays, transform=stepping, in_place=in_place)
        self._gradients = dispatcher(forward, halves, transform=Transform("vjp", gradients))
        self._make_update: Callable[[], Dispatcher] = lambda: dispatcher(
            updating(), halves, in_place=in_place
        )
        self._update: Dispatcher | None = None
        self._evaluation = dispatcher(module, arrays, transform=judging)

    @property
    def compilations(self) -> int:
        dispatchers = self._step, self._gradients, self._update, self._evaluation
        return sum(each.compilations for each in dispatchers if each)

    def history(self, *, is_split: bool) -> Sequence[Values]:
        """The sizes that have decided which code takes the steps."""
        return (self._gradients if is_split else self._step).history

    def step(self, batch: Batch, reduce: Callable[[Array], object] | None) -> float:
        if reduce is None:
            step = self._step.at(batch.values)
            with self.locks.updating:
                step.run([*batch.arrays, *step.resident])
            return float(self._loss)
        reduce(self._find(batch))
        self._update = self._update or self._make_update()
        update = self._update.at({})
        with self.locks.updating:
            update.run(update.resident)
        return float(self._halves[LOSS])

    def evaluate(self, batch: Batch) -> tuple[float, Array]:
        call, output = self._evaluation.at(batch.values), np.empty(batch.output_shape, np.float32)
        call.run([*batch.arrays, *call.resident, output])
        return float(self._loss), output

    def gradients(self, batch: Batch) -> dict[str, Array]:
        self._find(batch)
        wanted = set(self.objective.parameters)
        return {key: self._halves[found(key)].copy() for key in self.state if key in wanted}

    def profile(self, batch: Batch, repeats: int) -> list[KernelTiming]:
        before = {key: array.copy() for key, array in self._changing.items()}
        step = self._step.at(batch.values)
        with self.locks.updating:
            try:
                return kernel_timings(step, [*batch.arrays, *step.resident], repeats)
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
        call = self._gradients.at(batch.values)
        call.run([*batch.arrays, *call.resident])
        return findings

    @functools.cached_property
    def _findings(self) -> Array:
        """The floats that pass between the halves of a step, as one array. Integers lie apart."""
        like = {LOSS: self._loss} | {found(key): self.state[key] for key in self.objective.changing}
        block, floats = zeros_like({name: a for name, a in like.items() if a.dtype == np.float32})
        _, others = zeros_like({name: a for name, a in like.items() if name not in floats})
        self._halves.update(floats | others)
        return block.view(np.float32)
