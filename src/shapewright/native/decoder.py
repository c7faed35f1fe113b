"""A language model's step as machine code, with its state updated in place."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from shapewright.generation import LanguageModel, position_limit
from shapewright.ir.arrays import Array
from shapewright.native.arrays import as_input
from shapewright.native.runner import Runner
from shapewright.native.settings import Settings
from shapewright.native.varying import MAX_RUN_TIME_SIZE, Range, Varying
from shapewright.tensor import DTYPES

_TYPICAL_PAST = 128
_LEAST_CAPACITY = 256


class Decoder:
    """One piece of code and one packed copy of the weights serve prompts and single tokens."""

    def __init__(
        self,
        model: LanguageModel,
        key: str | None,
        varying: Varying,
        weights: Mapping[str, Array],
        settings: Settings,
    ) -> None:
        self.model, step = model, model.step
        limit = min(position_limit(model.plan, model.length), MAX_RUN_TIME_SIZE)
        ranges = {
            **varying.ranges,
            step.length: Range(1, step.most_at_once, 1),
            step.past: Range(0, limit, _TYPICAL_PAST),
        }
        self.runner = Runner(
            lambda: step.program,
            key and f"{key} step",
            Varying(ranges, varying.aliases),
            weights,
            settings,
            step.states,
        )

    def start(self) -> Sequences:
        return Sequences(self)


class Sequences:
    """One batch under way. It owns its state, so several may take turns on one decoder."""

    def __init__(self, decoder: Decoder) -> None:
        self._runner, self._model = decoder.runner, decoder.model
        self._dtypes = {name: DTYPES[p.dtype] for name, p in decoder.model.plan.inputs.items()}
        self._sizes: dict[str, int] = {}
        self._states: list[Array] = []
        self._past = 0

    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        """Take more positions, and give the logits `[B, V]` of the last."""
        arrays = [as_input(inputs[name], dtype, name) for name, dtype in self._dtypes.items()]
        step, (batch, length) = self._model.step, inputs[self._model.tokens].shape
        if not self._past:
            self._sizes = self._model.plan.match({name: x.shape for name, x in inputs.items()})
        call = self._runner.at(self._sizes | {step.length: length, step.past: self._past})
        output, *states = call.outputs
        if not self._past:
            self._states = [np.zeros(shape, dtype) for shape, dtype in states]
        for number, (shape, _) in enumerate(states):
            if shape and shape[0] > len(self._states[number]):
                self._states[number] = _grown(self._states[number], shape[0])
        logits = np.empty(*output)
        call.run([*arrays, logits, *self._states])
        self._past += length
        return logits.reshape(batch, -1)


def _grown(cache: Array, needed: int) -> Array:
    """Room that is not yet written takes no memory, so doubling wastes none."""
    larger = np.empty((max(2 * needed, _LEAST_CAPACITY), *cache.shape[1:]), cache.dtype)
    larger[: len(cache)] = cache
    return larger
