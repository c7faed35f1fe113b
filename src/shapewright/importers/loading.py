"""Opens a model of any kind that can be read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from shapewright import native
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.importers.families.recognition import has_config
from shapewright.importers.whole import WholeModule
from shapewright.native.settings import Settings
from shapewright.weights.locations import Location, is_gguf


def is_onnx(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and str(path).lower().endswith(".onnx")


def is_pt2(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and str(path).lower().endswith(".pt2")


def read_pt2(path: Location) -> WholeModule:
    _require_torch("reading a .pt2 file")
    from shapewright.importers.aten.exported import read_program, translated

    return translated(read_program(path))


def read_whole(path: Location) -> WholeModule | None:
    """The network in a .pt2 or GGUF file; None for any other."""
    if is_gguf(path):
        from shapewright.importers.gguf.model import read_gguf

        return read_gguf(path)
    return read_pt2(path) if is_pt2(path) else None


@coding_memory_errors("compiling")
def from_torch(
    module: Any,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    threads: int | None = None,
    numerics: str = "fast",
    hints: Mapping[str, int] | None = None,
) -> native.Model:
    """An `nn.Module` or an `ExportedProgram`, compiled for this CPU with a copy of its weights.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`. The code is tuned for
    the example's sizes. The other options are those of `compile`.
    """
    settings = Settings.of(numerics, threads)
    _require_torch("from_torch")
    from shapewright.importers.aten.exported import exported, translated

    return translated(exported(module, args, kwargs, dynamic_shapes)).model(settings, hints)


def _require_torch(purpose: str) -> None:
    for name in "torch", "ml_dtypes":
        import_extra(name, "torch", purpose)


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
    """A checkpoint with a `config.json`, an ONNX, GGUF or .pt2 file, or what `Model.save` wrote.

    Only a .pt2 file can run code. `arguments` change those that a config gives its definition.
    `registry` is needed for a user's own operators. The other options are those of `compile`.
    """
    if is_gguf(path):
        from shapewright.importers.gguf.model import read_gguf

        settings = Settings.of(numerics, threads)
        whole = read_gguf(path, arguments=arguments, registry=registry, limits=limits)
        return whole.model(settings, hints)
    if has_config(path):
        from shapewright.importers.families.table import resolve_checkpoint

        Settings.of(numerics, threads)  # A faulty option is reported before any download.
        plan = resolve_checkpoint(path, arguments=arguments, registry=registry, limits=limits)
        return native.compile(plan, path, threads=threads, numerics=numerics, hints=hints)
    if arguments is not None:
        raise ShapewrightError("E_ARGUMENT", "arguments are for a checkpoint with a config.json")
    if not (is_onnx(path) or is_pt2(path)):
        return native.load(
            path, threads=threads, numerics=numerics, hints=hints, registry=registry, limits=limits
        )
    if registry is not None or limits is not None:
        kind = "ONNX" if is_onnx(path) else "an exported program"
        raise ShapewrightError("E_ARGUMENT", f"a registry and limits are for plans, not for {kind}")
    settings = Settings.of(numerics, threads)
    if is_pt2(path):
        return read_pt2(path).model(settings, hints)
    from shapewright.importers.onnx.model import OnnxModel
    from shapewright.importers.onnx.network import Network

    return OnnxModel(Network(path, settings, hints))
