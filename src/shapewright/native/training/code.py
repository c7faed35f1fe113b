"""Machine code for one of a trainer's programs, joined to the trainer's arrays by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapewright.ir.arrays import Array
from shapewright.ir.program import Program
from shapewright.native.model import KernelTiming, kernel_timings
from shapewright.native.outline import cache_key
from shapewright.native.runner import Call, Runner
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.plan import Plan

MAX_SHAPES = 4
"""So many shapes of batch get code of their own. With one more, one piece serves them all."""

Values = tuple[int, ...]
"""The value of each of the plan's symbols."""


@dataclass(frozen=True)
class Workspace:
    """What all of a trainer's code shares."""

    plan: Plan
    settings: Settings
    arrays: dict[str, Array]
    """The weights, and the inputs and outputs that are the same array in every call."""


class Ready(NamedTuple):
    """Code at one set of sizes, with the arrays that follow a batch's in its calls."""

    call: Call
    fixed: list[Array]

    def run(self, batch: list[Array], outputs: Sequence[Array] = ()) -> None:
        self.call.run([*batch, *self.fixed, *outputs])

    def profile(self, batch: list[Array], repeats: int) -> list[KernelTiming]:
        return kernel_timings(self.call, batch + self.fixed, repeats)


class Code:
    """A program whose first inputs and first outputs may be the caller's, and the rest fixed.

    Code for known sizes is the fastest, but takes time to compile and has an arena of its own.
    `lower(values)` gives the program with those symbols bound.
    """

    def __init__(
        self,
        workspace: Workspace,
        label: str,
        lower: Callable[[Mapping[str, int]], Program],
        in_place: Mapping[str, str] = {},
    ) -> None:
        self._workspace, self._lower, self._in_place = workspace, lower, in_place
        key = cache_key(workspace.plan)
        self._key = key and f"{key} {label}"
        self.compilations = 0
        self.reset([])

    def reset(self, history: Sequence[Values]) -> None:
        """Drop all code, and go on as if these sizes had been met."""
        self.history = list(history)
        """The first sizes met. They decide which code runs, and so how sums are rounded."""
        self._own: dict[Values, Ready] = {}
        self._general: Runner | None = None

    def at(self, values: Values) -> Ready:
        if ready := self._own.get(values):
            return ready
        plan = self._workspace.plan
        history = [*dict.fromkeys([*self.history, values])][: MAX_SHAPES + 1]
        named = dict(zip(plan.symbols, values, strict=False))
        if len(history) <= MAX_SHAPES:
            ready = self._own[values] = self._joined(self._runner(named, Varying()).at({}))
        else:
            self._own.clear()
            if self._general is None:
                hints = dict(zip(plan.symbols, history[0], strict=True))
                self._general = self._runner({}, Varying.of(plan, hints))
            ready = self._joined(self._general.at(named))
        self.history = history
        return ready

    def _runner(self, bound: Mapping[str, int], varying: Varying) -> Runner:
        space, key = self._workspace, self._key and f"{self._key} {bound}"
        self.compilations += 1
        return Runner(
            lambda: self._lower(bound), key, varying, space.arrays, space.settings, self._in_place
        )

    def _joined(self, call: Call) -> Ready:
        assert call.executable is not None
        image, arrays = call.executable.image, self._workspace.arrays
        outputs = [self._in_place.get(port.name, port.name) for port in image.outputs]
        call.executable.attach([arrays[name] for name in outputs if name in arrays])
        return Ready(call, [arrays[port.name] for port in image.inputs if port.name in arrays])
