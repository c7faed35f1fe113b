"""Opens a model of any kind that can be read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from shapewright import native
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.native.settings import Settings
from shapewright.weights.locations import Location


def is_onnx(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and str(path).lower().endswith(".onnx")


@coding_memory_errors("loading")
def load(
    path: Location,
    *,
    threads: int | None = None,
    numerics: str = "fast",
    hints: Mapping[str, int] | None = None,
    registry: Any = None,
    limits: Any = None,
) -> native.Model:
    """An ONNX file, or the model that `Model.save` wrote, for this CPU. The file cannot run code.

    `registry` is needed for a user's own operators. The other options are those of `compile`.
    """
    if not is_onnx(path):
        return native.load(
            path, threads=threads, numerics=numerics, hints=hints, registry=registry, limits=limits
        )
    from shapewright.importers.model import ImportedModel
    from shapewright.importers.onnx.network import Network

    if registry is not None or limits is not None:
        raise ShapewrightError("E_ARGUMENT", "a registry and limits are for plans, not for ONNX")
    return ImportedModel(Network(path, Settings.of(numerics, threads), hints))
