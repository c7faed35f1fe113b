"""The machine code for one form of a task. Each piece is traced when it is first needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from shapewright.ir.arrays import Array
from shapewright.ir.program import Program
from shapewright.module import Module
from shapewright.native.dispatch import Dispatcher, Transform, Values
from shapewright.native.settings import Settings
from shapewright.native.training import programs
from shapewright.native.training.objective import Form, Objective, Task
from shapewright.native.training.optimizers import SGD, Adam, AdamW
from shapewright.native.training.programs import Update, updated

MAX_SHAPES = 4
"""So many shapes of batch get code of their own. With one more, generic code serves them all."""


class Code:
    """`arrays` are what a whole step reads and writes, and `halves` what its two halves do.

    `history` is the sizes that earlier steps have met.
    """

    def __init__(
        self,
        task: Task,
        update: Update,
        settings: Settings,
        arrays: Mapping[str, Array],
        halves: Mapping[str, Array],
        form: Form | None,
        history: Sequence[Values],
    ) -> None:
        self._task, self._form, self._update, self._settings = task, form, update, settings
        self._arrays, self._halves, self._history = arrays, halves, history
        self._in_place = {updated(key): key for key in arrays}
        self._made: list[Dispatcher] = []
        self._updates: dict[tuple[str, ...], Dispatcher] = {}

    @property
    def compilations(self) -> int:
        return sum(each.compilations for each in self._made)

    def history(self, *, is_split: bool) -> Sequence[Values]:
        """The sizes that have decided which code takes the steps."""
        made: Dispatcher | None = vars(self).get("gradients" if is_split else "step")
        return made.history if made else self._history

    @cached_property
    def objective(self) -> Objective:
        return self._task.objective(self._form, is_training=True)

    @cached_property
    def step(self) -> Dispatcher:
        objective, update = self.objective, self._update

        def traced(bound: Program) -> Program:
            return programs.step_program(replace(objective, program=bound), update)

        rule = self._rule_digest()
        stepping = Transform(rule and f"step {rule}", traced)
        return self._resumed(self._arrays, transform=stepping, in_place=self._in_place)

    @cached_property
    def gradients(self) -> Dispatcher:
        objective = self.objective

        def traced(bound: Program) -> Program:
            return programs.gradient_program(replace(objective, program=bound))

        return self._resumed(self._halves, transform=Transform("vjp", traced))

    def update(self, parameters: tuple[str, ...]) -> Dispatcher:
        """The second half, for the parameters that any of an update's batches has reached."""
        if parameters not in self._updates:
            objective = replace(self.objective, parameters=parameters)
            module = Module.of(programs.update_program(objective, self._update))
            made = self._dispatcher(module, {}, self._halves, in_place=self._in_place)
            self._updates[parameters] = made
        return self._updates[parameters]

    @cached_property
    def evaluation(self) -> Dispatcher:
        objective = self._task.objective(self._form, is_training=False)
        return self._dispatcher(self._module(objective), objective.constants, self._arrays)

    def _rule_digest(self) -> str | None:
        """Our optimizers treat all parameters alike, so one of each group identifies the update."""
        groups, parameters = self._update.groups, self.objective.parameters
        numbers = list(map(groups.number, parameters))
        if type(groups.rules[0]) in (SGD, Adam, AdamW):
            parameters = tuple(dict(zip(numbers, parameters, strict=True)).values())
        some = replace(self.objective, parameters=parameters)
        digest = Module.of(programs.update_program(some, self._update)).digest
        return digest and f"{digest} {numbers}"

    def _module(self, objective: Objective) -> Module:
        program = objective.program
        return Module.of(program) if self._form else self._task.module.derived(program)

    def _resumed(self, held: Mapping[str, Array], **options: Any) -> Dispatcher:
        objective = self.objective
        made = self._dispatcher(self._module(objective), objective.constants, held, **options)
        made.reset(self._history)
        return made

    def _dispatcher(
        self, of: Module, constants: Mapping[str, Array], held: Mapping[str, Array], **options: Any
    ) -> Dispatcher:
        weights, settings = {**held, **constants}, self._settings
        made = Dispatcher(of, weights, settings, specialise=MAX_SHAPES, resident=held, **options)
        self._made.append(made)
        return made
