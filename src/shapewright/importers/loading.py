"""Opens a model of any kind that can be read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from shapewright import native
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.importers.families.recognition import has_config
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.weights.locations import Location, is_gguf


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
    arguments: Mapping[str, Any] | None = None,
) -> native.Model:
    """A checkpoint with a `config.json`, an ONNX or GGUF file, or what `Model.save` wrote.

    None of them can run code. `arguments` change those that a config gives its definition.
    `registry` is needed for a user's own operators. The other options are those of `compile`.
    """
    if is_gguf(path):
        from shapewright.importers.gguf.model import read_gguf

        settings = Settings.of(numerics, threads)
        module, state = read_gguf(path, arguments=arguments, registry=registry, limits=limits)
        return native.Model(module, state, settings, Varying.of(module, hints))
    if has_config(path):
        from shapewright.importers.families.table import resolve_checkpoint

        Settings.of(numerics, threads)  # A faulty option is reported before any download.
        plan = resolve_checkpoint(path, arguments=arguments, registry=registry, limits=limits)
        return native.compile(plan, path, threads=threads, numerics=numerics, hints=hints)
    if arguments is not None:
        raise ShapewrightError("E_ARGUMENT", "arguments are for a checkpoint with a config.json")
    if not is_onnx(path):
        return native.load(
            path, threads=threads, numerics=numerics, hints=hints, registry=registry, limits=limits
        )
    from shapewright.importers.onnx.model import OnnxModel
    from shapewright.importers.onnx.network import Network

    if registry is not None or limits is not None:
        raise ShapewrightError("E_ARGUMENT", "a registry and limits are for plans, not for ONNX")
    return OnnxModel(Network(path, Settings.of(numerics, threads), hints))
