"""A language model's step as machine code, with its KV caches and states updated in place."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.generation import LanguageModel, position_limit
from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.native.arrays import as_input
from shapewright.native.budget import require_room
from shapewright.native.dispatch import Dispatcher
from shapewright.native.settings import Settings
from shapewright.native.varying import MAX_RUN_TIME_SIZE, Range, Varying

_TYPICAL_PAST = 128
_LEAST_CAPACITY = 256


def step_sizes(module: Module, model: LanguageModel, varying: Varying) -> Varying:
    """The sizes that vary in a step, given those of the whole network."""
    step, limit = model.step, min(position_limit(module, model.length), MAX_RUN_TIME_SIZE)
    ranges = {
        **varying.ranges,
        step.length: Range(1, step.most_at_once, 1),
        step.past: Range(0, limit, _TYPICAL_PAST),
    }
    return Varying(ranges, varying.aliases)


class Decoder:
    """One piece of code and one packed copy of the weights serve both prefill and decoding."""

    def __init__(
        self, module: Module, weights: Mapping[str, Array], settings: Settings, varying: Varying
    ) -> None:
        self.model = model = LanguageModel.of(module)
        step = model.step
        self.varying = step_sizes(module, model, varying)
        stepping = module.derived(step.program, "step")
        self.dispatcher = Dispatcher(
            stepping, weights, settings, self.varying, in_place=step.states
        )

    def start(self) -> Sequences:
        if not self.dispatcher.compile_generic():
            raise ShapewrightError(
                "E_UNSUPPORTED",
                "this network's step cannot be compiled once for every length",
                fix="fix the batch with plan.bind, or generate with shapewright.torch",
            )
        return Sequences(self)


class Sequences:
    """One batch under way. It owns its KV caches and states, so several may share one decoder."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._model = decoder, decoder.model
        self._dtypes = {name: port.dtype for name, port in self._model.signature.inputs.items()}
        self._past = self._capacity = 0

    @coding_memory_errors("generating")
    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        """Take more positions, and give the logits `[B, V]` of the last."""
        arrays = [as_input(inputs[name], dtype, name) for name, dtype in self._dtypes.items()]
        step, (batch, length) = self._model.step, inputs[self._model.tokens].shape
        if not self._past:
            self._begin(inputs)
        if self._past + length > self._capacity:
            self._grow(self._past + length)
        values = self._values | {step.length: length, step.past: self._past}
        sizes = self._decoder.varying.sizes(self._executable.image.sizes, values)
        assert sizes is not None
        logits = np.empty(*self._logits)
        self._executable([*arrays, logits, *self._states], sizes)
        self._past += length
        return logits.reshape(batch, -1)

    def _begin(self, inputs: Mapping[str, Array]) -> None:
        shapes = {name: x.shape for name, x in inputs.items()}
        self._values = self._model.signature.match(shapes) | {self._model.step.past: 0}
        call = self._decoder.dispatcher.at(self._values)
        require_room(call)
        assert call.executable
        self._executable, (self._logits, *states) = call.executable, call.outputs
        self._states = [np.zeros(shape, dtype) for shape, dtype in states]

    def _grow(self, needed: int) -> None:
        """Room that is not yet written takes no memory, so doubling wastes none."""
        self._capacity = max(2 * needed, _LEAST_CAPACITY)
        step = self._model.step
        for number, (name, old) in enumerate(zip(step.states, self._states, strict=True)):
            if name in step.caches:
                self._states[number] = np.empty((self._capacity, *old.shape[1:]), old.dtype)
                self._states[number][: self._past] = old[: self._past]
