"""Runs an imported graph: follows the stages of earlier traces, and traces where none fits."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shapewright.importers.code import Compiler
from shapewright.importers.shortcuts import Shortcut, shortcut_through, steering_slots
from shapewright.importers.stages import (
    CALLS,
    ENTROPY,
    Aspect,
    Probe,
    Segment,
    Slots,
    Stage,
    Values,
)
from shapewright.ir.arrays import Array
from shapewright.native.dispatch import Call
from shapewright.native.profiling import KernelTiming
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


class _Known(NamedTuple):
    """What holds for one set of traces. It is replaced whole, since other threads are reading."""

    root: _Fork
    steering: tuple[str, ...]
    shortcuts: dict[tuple[Any, ...], Shortcut | None]
    """By the inputs' shapes, and then the bytes of those that steer."""


class Runner:
    """Calls from several threads are safe. They take turns to trace."""

    def __init__(
        self,
        inputs: Sequence[str],
        translate: Translate,
        compiler: Compiler,
        on_trace: Callable[[Sequence[Trace]], None] = lambda traces: None,
    ) -> None:
        self.traces: list[Trace] = []
        """The latest, oldest first."""
        self._inputs = tuple(inputs)
        self._probes = tuple(Probe(name, Aspect.SHAPE) for name in inputs)
        self._translate, self._compiler, self._on_trace = translate, compiler, on_trace
        self._known = _Known(_Fork(), (), {})
        self._is_random, self._calls = False, itertools.count()
        self._latest: tuple[Any, ...] = ()
        self._tracing = new_lock()

    def __call__(self, inputs: Slots) -> list[Array]:
        """`inputs` are dense arrays of their ports' dtypes."""
        known = self._known
        parts: list[object] = []
        for name in self._inputs:  # These loops are quicker than comprehensions.
            parts.append(inputs[name].shape)
        for name in known.steering:
            parts.append(inputs[name].tobytes())
        if shortcut := known.shortcuts.get(key := tuple(parts)):
            results = shortcut.run(inputs)
        elif (followed := self._follow(inputs, known, key)) is not None:
            results = followed
        else:
            with self._tracing:
                # While this thread waited, another may have made the trace that it needs.
                if self._known is not known:
                    followed = self._follow(inputs, self._known, None)
                results = self._trace(inputs) if followed is None else followed
        self._latest = key
        return results

    def latest_shapes(self) -> dict[str, tuple[int, ...]]:
        return dict(zip(self._inputs, self._latest, strict=False))

    def plain_calls(self) -> dict[tuple[Any, ...], Call]:
        """By the latest shapes, the native call from the inputs to the outputs, if there is one."""
        key, known = self._latest, self._known
        found = None if known.steering else known.shortcuts.get(key)
        is_plain = found and all(isinstance(each, str) for each in found.sources)
        return {key: found.call} if found and is_plain and found.sources == self._inputs else {}

    def profile(self, inputs: Slots, repeats: int) -> list[KernelTiming]:
        """The kernels of each segment that a call runs."""
        timings: list[KernelTiming] = []
        self(inputs)

        def visit(segment: Segment, slots: Slots, values: Values) -> None:
            timings.extend(segment.profile(slots, values, repeats))

        self._follow(inputs, self._known, None, visit)
        return timings

    def _follow(
        self,
        inputs: Slots,
        known: _Known,
        shortcut_key: tuple[Any, ...] | None,
        visit: Callable[[Segment, Slots, Values], None] | None = None,
    ) -> list[Array] | None:
        slots = self._random_slots() | inputs if self._is_random else dict(inputs)
        fork, probes, passed = known.root, self._probes, []
        values: Values = {}
        while True:
            seen = [probe.read(slots) for probe in probes]
            key = *seen, *values.values()
            if not (found := fork.chosen.get(key) or _choose(fork, key, seen, values)):
                return None
            stage, fork, values = found
            passed.append(stage)
            for step in stage.steps:
                step(slots, values)
                if visit and isinstance(step, Segment):
                    visit(step, slots, values)
            if stage.outputs is not None:
                if not (self._is_random or shortcut_key is None or shortcut_key in known.shortcuts):
                    if len(known.shortcuts) >= _REMEMBERED:
                        known.shortcuts.clear()
                    known.shortcuts[shortcut_key] = shortcut_through(passed, inputs, slots, values)
                return [each.read(slots, values) for each in stage.outputs]
            probes = stage.probes

    def _random_slots(self) -> Slots:
        entropy = random.SystemRandom().getrandbits(62)
        return {ENTROPY: np.array(entropy, np.int64), CALLS: np.array(next(self._calls), np.int64)}

    def _trace(self, inputs: Slots) -> list[Array]:
        from shapewright.importers.tracing import Tracer
        from shapewright.importers.values import as_outputs
        from shapewright.ir.collector import collector_paused

        tracer = Tracer(self._random_slots() | inputs, self._compiler)
        with tracer.active(), collector_paused():
            outputs = as_outputs(self._translate(), keep_live=False)
            tracer.end_stage((), outputs)
        self.adopt([*self.traces, tuple(tracer.stages)])
        self._on_trace(self.traces)
        return [each.read(tracer.slots, tracer.sizes.examples) for each in outputs]

    def adopt(self, traces: Sequence[Trace]) -> None:
        """Follow these traces from now on.

        Several stages may admit a call, which never turns back. It tries the newest first, so that
        a call which was just traced finds its own.
        """
        newest = list(dict.fromkeys(reversed(traces)))[:MAX_TRACES]
        self.traces, root = newest[::-1], _Fork()
        for trace in newest:
            fork = root
            for stage in trace:
                fork = fork.branches.setdefault(stage, _Fork())
                read = {probe.slot for probe in stage.probes}
                read.update(n for s in stage.steps if isinstance(s, Segment) for n in s.inputs)
                self._is_random |= not read.isdisjoint((ENTROPY, CALLS))
        steering = {name for trace in self.traces for s in trace for name in steering_slots(s)}
        self._known = _Known(root, tuple(name for name in self._inputs if name in steering), {})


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
