"""A language model's step as machine code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.generation import LanguageModel, Session, Step, derive_step
from shapewright.generation.steps import derive_row_step
from shapewright.ir.arrays import Array
from shapewright.ir.program import Program
from shapewright.module import Module
from shapewright.native.arrays import as_input
from shapewright.native.dispatch import Dispatcher
from shapewright.native.sequences import Code, NativeSequences
from shapewright.native.settings import Settings
from shapewright.native.varying import MAX_RUN_TIME_SIZE, Range, Varying
from shapewright.runtime import Target
from shapewright.runtime.locks import new_lock
from shapewright.weights.modules import narrowest

_TYPICAL_PAST = 512
_TYPICAL_ROWS = 4


def page_for(target: Target) -> int:
    """How many keys lie side by side in a cache: the columns of the target's best register tile."""
    return target.vector_bytes // 4 * (target.registers // 8)


def step_sizes(
    model: LanguageModel, step: Step, varying: Varying, length: Range | None = None
) -> Varying:
    """The sizes that vary in a step, given those of the whole network."""
    limit = min(model.max_positions, MAX_RUN_TIME_SIZE)
    ranges = {**varying.ranges, step.length: length or Range(1, limit, 1)}
    for window, (held, spare) in step.occupancies.items():
        ranges[held.name] = Range(0, limit, min(window or limit, _TYPICAL_PAST))
        ranges[spare.name] = Range(0, MAX_RUN_TIME_SIZE, 1)
    return Varying(ranges, varying.aliases)


def _for_steps(step: Step, weights: Mapping[str, Array]) -> dict[str, Array]:
    """A step takes as long as reading its weights does."""
    read = {id(weights[key]): weights[key] for key in step.program.weights}
    narrow = {identity: narrowest(array) for identity, array in read.items()}
    return {key: narrow.get(id(array), array) for key, array in weights.items()}


class Decoder:
    """Makes each kind of step when it is first needed. Threads and sessions share it."""

    def __init__(
        self, module: Module, weights: Mapping[str, Array], settings: Settings, varying: Varying
    ) -> None:
        self._page = page_for(settings.target)
        self.model = LanguageModel.of(module, self._page)
        self._module, self._weights = module, _for_steps(self.model.step, weights)
        self._settings, self._varying = settings, varying
        self._dispatchers: list[Dispatcher] = []
        self._codes: dict[str, Code | None] = {}
        self._lock = new_lock()

    @property
    def compilations(self) -> int:
        return sum(each.compilations for each in self._dispatchers)

    def session(self, inputs: Mapping[str, Any] | None = None) -> Session:
        return Session(self.model, self.start, inputs, as_input)

    def start(self, fixed: Mapping[str, Array], is_masked: bool) -> NativeSequences:
        code = self._code("masked step" if is_masked else "step")
        if code is None:
            raise ShapewrightError(
                "E_UNSUPPORTED",
                "this network's step cannot be compiled once for every length",
                fix="fix the batch with plan.bind, or generate with shapewright.torch",
            )
        return NativeSequences(self.model, code, lambda: self._code("row step"), fixed)

    def _code(self, kind: str) -> Code | None:
        with self._lock:
            if kind not in self._codes:
                self._codes[kind] = self._compiled(kind)
            return self._codes[kind]

    def _compiled(self, kind: str) -> Code | None:
        model, module = self.model, self._module
        step: Step | None = model.step
        length = None
        if kind == "masked step":
            step = derive_step(module, model.length, last_only=True, page=self._page)
        elif kind == "row step":
            step = derive_row_step(module, model.length, self._page, model.masks)
            length = Range(1, MAX_RUN_TIME_SIZE, _TYPICAL_ROWS)
        if step is None:
            return None
        varying = step_sizes(model, step, self._varying, length)
        stepping = self._dispatcher(step.program, kind, varying, step.states)
        if not stepping.compile_generic():
            return None
        context = None
        if step.context:
            context = self._dispatcher(step.context, f"{kind}'s context", self._varying)
        return Code(step, varying, stepping, context)

    def _dispatcher(
        self, program: Program, name: str, varying: Varying, in_place: Mapping[str, str] = {}
    ) -> Dispatcher:
        module = self._module.derived(program, name)
        made = Dispatcher(module, self._weights, self._settings, varying, in_place=in_place)
        self._dispatchers.append(made)
        return made
