"""Brings a definition and data together. Shapes that the definition leaves open are the data's."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from shapewright.cli.networks import load_plan
from shapewright.data import Preparation, targets
from shapewright.data.sources import Source
from shapewright.diagnostics import ShapewrightError
from shapewright.plan import Plan

Shapes = Sequence[str] | None


def plan_for(
    source: Source,
    loss: str | None,
    net: str,
    inputs: Shapes,
    outputs: Shapes,
    sidecar: Path | None,
    sizes: Shapes,
) -> Plan:
    """The plan as stated or, where that leaves a shape open, with the data's."""
    while True:
        try:
            return load_plan(net, inputs, outputs, sidecar, sizes)
        except ShapewrightError as error:
            if not inputs and error.code == "E_SCHEMA" and "input has no shape" in error.message:
                dtype, row = source.input_row()
                inputs = [f"{dtype}:{_batch_of(row)}"]
            elif not outputs and error.code == "E_AMBIGUOUS":
                outputs = [_batch_of(targets.output_row(source, loss))]
            else:
                raise


def known_preparation(weights: str | None) -> Preparation:
    """How the data was prepared for the weights that training starts from."""
    return Preparation() if weights is None else Preparation.for_weights(weights)


def _batch_of(row: Sequence[int]) -> str:
    return ",".join(map(str, ("B", *row)))
