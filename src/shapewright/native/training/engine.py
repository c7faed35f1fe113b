"""A trainer's arrays, and its calls on them. Whatever it is given has been checked."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shapewright.ir.arrays import Array
from shapewright.module.applying import KEY, one_or_all
from shapewright.native.dispatch import MAX_SPECIALISATIONS, Values
from shapewright.native.profiling import KernelTiming, kernel_timings
from shapewright.native.settings import Settings
from shapewright.native.training.batches import Batch
from shapewright.native.training.code import Code
from shapewright.native.training.locks import Locks
from shapewright.native.training.losses import Loss
from shapewright.native.training.objective import LOSS, Form, Task
from shapewright.native.training.programs import FACTORS, Update, found
from shapewright.native.training.state import PENDING, STEPS, moment_key, sum_key
from shapewright.runtime.memory import zeros_like
from shapewright.tensor.trees import Tree

# A user's loss may reach other parameters in each batch, as when its target chooses a head. So a
# mark for each parameter is summed and averaged with the gradients.
_REACHED = "step.reached"


class Engine:
    """`key` and `factors` are for the caller to fill before each step.

    An update follows every `accumulate` batches.
    """

    def __init__(
        self,
        task: Task,
        update: Update,
        start: Mapping[str, Array],
        settings: Settings,
        accumulate: int,
    ) -> None:
        self.locks = Locks()
        self.task, self.accumulate = task, accumulate
        owners = {key: entry.tied_to or key for key, entry in task.module.state.items()}
        _, own = zeros_like({owner: start[owner] for owner in owners.values()})
        for key, array in own.items():
            array[...] = start[key]
        self.state = {key: own[owner] for key, owner in owners.items()}
        self.steps: Array = np.zeros((), np.int64)
        self.pending: Array = np.zeros((), np.int64)
        """How many batches have been summed since the last update."""
        self.key, self._loss = np.zeros((), np.int64), np.zeros((), np.float32)
        self.factors = np.zeros(len(update.groups.factors(0, 1)), np.float32)

        rule, parameters = update.groups.rule, task.parameters
        like = {moment_key(name, key): own[key] for key in parameters for name in rule(key).moments}
        self._extras: dict[str, Array] = {LOSS: self._loss}
        """What passes between the halves of a step, besides what is found for the state."""
        if not isinstance(task.loss, Loss):
            self._extras[_REACHED] = np.zeros(len(parameters), np.float32)
        self._summed = {name: sum_key(name.removeprefix("step.")) for name in self._extras}
        self._summed |= {found(key): sum_key(key) for key in parameters}
        if accumulate > 1:
            like |= {self._summed[name]: each for name, each in self._extras.items()}
            like |= {sum_key(key): own[key] for key in parameters}
        self.progress = zeros_like(like)[1] | {STEPS: self.steps}
        """All that a step changes besides the state."""
        if accumulate > 1:
            self.progress[PENDING] = self.pending
        self._changing = {key: own[key] for key in task.changing} | self.progress
        self._own = own | self.progress
        arrays = {**self._own, KEY: self.key, FACTORS: self.factors, LOSS: self._loss}
        self._halves = halves = dict(arrays)
        self._new_code = functools.partial(Code, task, update, settings, arrays, halves)
        self._codes: dict[Form | None, Code] = {}
        self._history: Sequence[Values] = []
        self._dropped_compilations = 0

    @property
    def compilations(self) -> int:
        return self._dropped_compilations + sum(c.compilations for c in self._codes.values())

    def history(self, *, is_split: bool) -> Sequence[Values]:
        """The sizes that have decided which code takes the steps."""
        code = self._codes.get(None)
        return code.history(is_split=is_split or self.accumulate > 1) if code else self._history

    def step(self, batch: Batch, reduce: Callable[[Array], object] | None) -> float:
        code = self._code(batch.form)
        if reduce is None and self.accumulate == 1:
            step = code.step.at(batch.values)
            with self.locks.updating:
                step.run([*batch.arrays, *step.resident])
            return float(self._loss)
        findings = self._find(code, batch)
        own_loss = float(self._halves[LOSS])
        if self.accumulate > 1 and not self._add_findings(own_loss):
            return own_loss
        if reduce:
            reduce(findings)
        parameters = self.task.parameters
        if batch.form:
            parameters = tuple(itertools.compress(parameters, self._halves[_REACHED]))
        update = code.update(parameters).at({})
        with self.locks.updating:
            self.pending[()] = 0  # First, or Ctrl-C could leave the sums to be used again.
            update.run(update.resident)
        return own_loss if self.accumulate > 1 else float(self._halves[LOSS])

    def evaluate(self, batch: Batch) -> tuple[float, Tree]:
        call = self._code(batch.form).evaluation.at(batch.values)
        outputs = [np.empty(*kind) for kind in call.outputs[:-1]]
        call.run([*batch.arrays, *call.resident, *outputs])
        return float(self._loss), one_or_all(dict(zip(self.task.outputs, outputs, strict=True)))

    def gradients(self, batch: Batch) -> dict[str, Array]:
        self._find(code := self._code(batch.form), batch)
        wanted = set(code.objective.parameters)
        return {key: self._halves[found(key)].copy() for key in self.state if key in wanted}

    def profile(self, batch: Batch, repeats: int) -> list[KernelTiming]:
        before = {key: array.copy() for key, array in self._changing.items()}
        step = self._code(batch.form).step.at(batch.values)
        with self.locks.updating:
            try:
                return kernel_timings(step, [*batch.arrays, *step.resident], repeats)
            finally:
                for key, array in before.items():
                    self._changing[key][...] = array

    def load(self, arrays: Mapping[str, Array], history: Sequence[Values]) -> None:
        """Take the state and the progress from `arrays`."""
        for key, array in self._own.items():
            array[...] = arrays[key]
        # Code holds packed copies of the constants.
        self._dropped_compilations, self._codes, self._history = self.compilations, {}, history

    def _code(self, form: Form | None) -> Code:
        """Those that were used last are kept."""
        code = self._codes.pop(form, None) or self._new_code(form, [] if form else self._history)
        self._codes[form] = code
        if len(self._codes) > MAX_SPECIALISATIONS:
            self._dropped_compilations += self._codes.pop(next(iter(self._codes))).compilations
        return code

    def _find(self, code: Code, batch: Batch) -> Array:
        findings = self._findings
        if batch.form:
            reached = set(code.objective.parameters)
            if len(reached) < len(self.task.parameters):
                findings[:] = 0  # The code leaves alone those that have no effect on its loss.
            self._halves[_REACHED][:] = [key in reached for key in self.task.parameters]
        call = code.gradients.at(batch.values)
        call.run([*batch.arrays, *call.resident])
        return findings

    def _add_findings(self, loss: float) -> bool:
        """Tells whether an update is due. If so, the findings become the batches' mean."""
        pending = int(self.pending)
        is_last = pending == self.accumulate - 1
        with self.locks.updating, np.errstate(all="ignore"):
            if not is_last:
                self.pending[()] = 0  # Sums that Ctrl-C leaves half made must not count.
            for name, key in self._summed.items():
                new, total = self._halves[name], self.progress[key]
                if is_last:
                    new += total
                    new /= self.accumulate
                elif pending:
                    total += new
                else:
                    total[...] = new
            if not is_last:
                self.pending[()] = pending + 1
                for key in self.task.training.buffers if np.isfinite(loss) else ():
                    self.state[key][...] = self._halves[found(key)]
        return is_last

    @functools.cached_property
    def _findings(self) -> Array:
        """The floats that pass between the halves of a step, as one array. Integers lie apart."""
        like = self._extras | {found(key): self.state[key] for key in self.task.changing}
        block, floats = zeros_like({name: a for name, a in like.items() if a.dtype == np.float32})
        _, others = zeros_like({name: a for name, a in like.items() if name not in floats})
        self._halves.update(floats | others)
        return block.view(np.float32)
