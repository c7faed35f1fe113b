"""Opens a saved model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from shapewright.native.model import Model, compile
from shapewright.plan import Plan
from shapewright.weights.locations import Location
from shapewright.weights.saved import read_saved


def load(
    path: Location,
    *,
    threads: int | None = None,
    numerics: str = "fast",
    hints: Mapping[str, int] | None = None,
    registry: Any = None,
    limits: Any = None,
) -> Model:
    """The model that `Model.save` wrote, compiled for this CPU. The file cannot run code.

    `registry` is needed for a user's own operators. The other options are those of `compile`.
    """
    saved = read_saved(path)
    plan = Plan.from_json(saved.plan_json, registry=registry, limits=limits)
    model = compile(plan, saved.path, threads=threads, numerics=numerics, hints=hints)
    model.metadata = saved.metadata
    return model
