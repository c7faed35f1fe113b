"""Brings a definition and data together. Shapes that the definition leaves open are the data's."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import typer

from shapewright.cli.networks import load_plan, weights_of
from shapewright.cli.results import published_names
from shapewright.cli.training.settings import Settings
from shapewright.data import Preparation, targets
from shapewright.data.columns import indices_of
from shapewright.data.processors import recipe_of
from shapewright.data.sources import Source
from shapewright.data.sources.folder import PictureFolder
from shapewright.diagnostics import ShapewrightError
from shapewright.plan import Plan
from shapewright.weights.locations import Location

Shapes = Sequence[str] | None


def plan_for(
    source: Source,
    loss: str | None,
    known: Preparation,
    net: str,
    inputs: Shapes,
    outputs: Shapes,
    sidecar: Path | None,
    sizes: Shapes,
) -> Plan:
    """The plan as stated or, where that leaves a shape open, with the data's.

    A classifier whose head follows its stated output is given the data's number of classes.
    """
    may_be_numbers = False
    while True:
        try:
            plan = load_plan(net, inputs, outputs, sidecar, sizes)
            break
        except ShapewrightError as error:
            if not inputs and error.code == "E_SCHEMA" and "input has no shape" in error.message:
                dtype, row = source.input_row()
                inputs = [f"{dtype}:{_batch_of(row)}"]
            elif not outputs and error.code == "E_AMBIGUOUS":
                row = source.output_row() or targets.output_row(source, loss)
                outputs = [_batch_of(row)]
                may_be_numbers = loss is None and not source.output_row()
            else:
                if may_be_numbers:  # Rows of integers that are no indices, such as several labels.
                    row = targets.output_row(source, targets.SQUARED)
                    with contextlib.suppress(ShapewrightError):
                        return load_plan(net, inputs, [_batch_of(row)], sidecar, sizes)
                raise
    if not outputs and (count := _other_class_count(source, plan, known)):
        # If the definition cannot change, the targets' own check says what is wrong.
        with contextlib.suppress(ShapewrightError, typer.BadParameter):
            return load_plan(net, inputs, [_batch_of([count])], sidecar, sizes)
    return plan


def known_preparation(
    source: Source, net: str, weights: str | None, settings: Settings
) -> Preparation:
    """How the data was prepared for the first weights. With a fresh layer, outputs mean anew."""
    known = Preparation.of(weights) or Preparation()
    if weights and isinstance(source, PictureFolder) and not known.image:
        known = replace(known, image=recipe_of(weights))
    if settings.fresh:
        return replace(known, classes=(), target=None)
    is_published = weights == weights_of(net, None) and not known.classes
    if weights and is_published and targets.named_classes(source):
        return replace(known, classes=tuple(published_names(weights)))
    return known


def keep_grey(source: Source, model: Location | None) -> None:
    """A model that was trained on grey pictures goes on so, even if some of them have colour."""
    if isinstance(source, PictureFolder):
        with contextlib.suppress(ShapewrightError):  # A resumed run writes its model again.
            image = (Preparation.of(model) or Preparation()).image
            source.was_grey = image is not None and len(image.mean) == 1


def _other_class_count(source: Source, plan: Plan, known: Preparation) -> int | None:
    classes = targets.named_classes(source)
    if len(plan.output_shape) != 2 or len(classes) < 2 or plan.output_shape[1] in (1, len(classes)):
        return None
    return None if (indices_of(classes, known.classes) >= 0).all() else len(classes)


def _batch_of(row: Sequence[int | str]) -> str:
    return ",".join(map(str, ("B", *row)))
