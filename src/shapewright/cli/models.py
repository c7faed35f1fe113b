"""Makes the `Model` that `run`, `generate`, `chat` and `bench` call, quantised on request.

What `quantize` saves has no plan. It notes the float model's plan and checkpoint instead, which say
what its inputs and outputs mean: its tokenizer, its classes, how its images are prepared.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli import networks
from shapewright.cli.definitions import split_arguments
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.native import Model
    from shapewright.plan import Plan

_PLAN_KEY, _CHECKPOINT_KEY = "shapewright.float_plan", "shapewright.float_checkpoint"


class Width(StrEnum):
    INT8 = "int8"
    INT4 = "int4"


Quantize = Annotated[
    Width | None, typer.Option(help="Quantise the model first, without calibration.")
]


@dataclass(frozen=True)
class Maker:
    net: str
    threads: int | None
    numerics: Numerics
    quantize: Width | None = None

    @property
    def has_float_plan(self) -> bool:
        """Whether NET was saved by `quantize`, from a network in the language."""
        return _PLAN_KEY in self._notes

    def plan(
        self,
        inputs: Sequence[str] | None,
        outputs: Sequence[str] | None,
        sidecar: Path | None,
        sizes: Sequence[str] | None = None,
    ) -> Plan:
        if not self.has_float_plan:
            return networks.load_plan(self.net, inputs, outputs, sidecar, sizes)
        if inputs or outputs or sidecar or sizes:
            networks.require_definition(self.net, "give them to quantize")
        return self._float_plan

    def weights(self, given: str | None) -> str | None:
        """The checkpoint. For a quantised model that is only where its tokenizer and config lie."""
        noted = self._notes.get(_CHECKPOINT_KEY, "")
        is_there = noted.startswith("hf://") or os.path.exists(noted)  # noqa: PTH110
        return networks.weights_of(self.net, given or (noted if is_there else None))

    def __call__(self, plan: Plan, weights: Any, **options: Any) -> Model:
        from shapewright import native
        from shapewright.importers.loading import load
        from shapewright.weights.locations import is_gguf

        settings: dict[str, Any] = {"threads": self.threads, "numerics": self.numerics.value}
        name, arguments = split_arguments(self.net)
        if self.has_float_plan:
            if plan is not self._float_plan:
                message = f"this task needs another head than {self.net} was quantised with"
                fix = "run the float model with --quantize"
                raise ShapewrightError("E_UNSUPPORTED", message, fix=fix)
            model = load(self.net, hints=options.get("hints"), **settings)
        elif weights == name and is_gguf(name):  # Its weights keep their widths.
            model = load(name, arguments=arguments, hints=options.get("hints"), **settings)
        else:
            model = native.compile(plan, weights, **settings, **options)
        return self.quantized(model)

    def quantized(self, model: Model) -> Model:
        if self.quantize is None:
            return model
        from shapewright.quantization import quantize

        return quantize(model, self.quantize.value)

    @cached_property
    def _notes(self) -> Mapping[str, str]:
        if Path(self.net).suffix != ".safetensors":
            return {}
        from shapewright.weights.saved import read_saved

        saved = read_saved(self.net)
        return {} if saved.has_plan else saved.metadata

    @cached_property
    def _float_plan(self) -> Plan:
        from shapewright.plan import Plan

        return Plan.from_json(self._notes[_PLAN_KEY])


def notes_on(plan: Plan, weights: str | None) -> dict[str, str]:
    """The metadata with which `Maker` knows a quantised model's inputs and outputs."""
    from shapewright.weights import companion
    from shapewright.weights.saved import PREPARATION_KEY, read_preparation

    notes = {_PLAN_KEY: plan.to_json()}
    if not weights:
        return notes
    if preparation := read_preparation(weights):
        notes[PREPARATION_KEY] = preparation
    # A run's folder may be trained in again, so it is relied on only for a tokenizer.
    if not preparation or companion(weights, "tokenizer.json"):
        is_local = not weights.startswith("hf://")
        notes[_CHECKPOINT_KEY] = str(Path(weights).expanduser().resolve()) if is_local else weights
    return notes
