"""Runs an imported graph: follows the stages of earlier traces, and traces where none fits."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from shapewright.importers.stages import CALLS, ENTROPY, Aspect, Probe, Slots, Stage, Values
from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.native.model import Model
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime.locks import new_lock

if TYPE_CHECKING:
    from shapewright.importers.values import Value

MAX_TRACES = 32
_REMEMBERED = 1024

Trace = tuple[Stage, ...]
Translate = Callable[[], Sequence["Value"]]
"""Takes each input with `from_slot`, in order, and gives the graph's outputs."""


class _Fork:
    """The stages that may come next."""

    def __init__(self) -> None:
        self.branches: dict[Stage, _Fork] = {}
        self.chosen: dict[object, tuple[Stage, _Fork, Values]] = {}


class Runner:
    """Calls from several threads are safe. They take turns to trace."""

    def __init__(
        self,
        inputs: Sequence[str],
        translate: Translate,
        settings: Settings,
        hints: Mapping[str, int] = {},
    ) -> None:
        self.traces: list[Trace] = []
        """The latest, oldest first."""
        self._probes = tuple(Probe(name, Aspect.SHAPE) for name in inputs)
        self._translate, self._settings, self._hints = translate, settings, hints
        self._root, self._is_random, self._calls = _Fork(), False, itertools.count()
        self._models: WeakValueDictionary[object, Model] = WeakValueDictionary()
        self._tracing = new_lock()

    def __call__(self, inputs: Slots) -> list[Array]:
        """`inputs` are dense arrays of their ports' dtypes."""
        if (results := self._follow(inputs)) is None:
            with self._tracing:
                results = self._trace(inputs)
        return results

    def _follow(self, inputs: Slots) -> list[Array] | None:
        slots = self._random_slots() | inputs if self._is_random else dict(inputs)
        fork, probes = self._root, self._probes
        values: Values = {}
        while True:
            seen = [probe.read(slots) for probe in probes]
            key = *seen, *values.values()
            if not (found := fork.chosen.get(key) or _choose(fork, key, seen, values)):
                return None
            stage, fork, values = found
            for step in stage.steps:
                step(slots, values)
            if stage.outputs is not None:
                return [each.read(slots, values) for each in stage.outputs]
            probes = stage.probes

    def _random_slots(self) -> Slots:
        entropy = random.SystemRandom().getrandbits(62)
        return {ENTROPY: np.array(entropy, np.int64), CALLS: np.array(next(self._calls), np.int64)}

    def _trace(self, inputs: Slots) -> list[Array]:
        from shapewright.importers.tracing import Tracer
        from shapewright.importers.values import as_outputs
        from shapewright.ir.collector import collector_paused

        tracer = Tracer(self._random_slots() | inputs, self._compile)
        with tracer.active(), collector_paused():
            outputs = as_outputs(self._translate(), keep_live=False)
            tracer.end_stage((), outputs)
        self.adopt([*self.traces, tuple(tracer.stages)])
        return [each.read(tracer.slots, tracer.sizes.examples) for each in outputs]

    def adopt(self, traces: Sequence[Trace]) -> None:
        """Follow these traces from now on."""
        self.traces, root = list(dict.fromkeys(traces))[-MAX_TRACES:], _Fork()
        for trace in self.traces:
            fork = root
            for stage in trace:
                fork = fork.branches.setdefault(stage, _Fork())
                read = {name for step in stage.steps for name in step.inputs}
                self._is_random |= not read.isdisjoint((ENTROPY, CALLS))
        self._root = root

    def _compile(self, module: Module, weights: Mapping[str, Array], sizes: Values) -> Model:
        key = module.digest, module.signature.guards
        if (model := self._models.get(key)) is None:
            hints = {name: self._hints.get(name, size) for name, size in sizes.items()}
            model = Model(module, weights, self._settings, Varying.of(module, hints))
            self._models[key] = model
        return model


def _choose(
    fork: _Fork, key: object, seen: Sequence[tuple[int, ...] | bytes], known: Values
) -> tuple[Stage, _Fork, Values] | None:
    for stage, following in fork.branches.items():
        if (values := stage.admit(seen, known)) is not None:
            if len(fork.chosen) >= _REMEMBERED:
                fork.chosen.clear()
            found = fork.chosen[key] = stage, following, values
            return found
    return None
