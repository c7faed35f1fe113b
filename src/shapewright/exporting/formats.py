"""Chooses a format by the name of the file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.files import expanded
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.diagnostics.writing import replacing
from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.plan import Plan
from shapewright.weights.locations import Location
from shapewright.weights.modules import state_for
from shapewright.weights.saved import (
    PREPARATION_KEY,
    checked_metadata,
    read_preparation,
    save_model,
    write_safetensors,
)

SUFFIXES = (".safetensors", ".onnx", ".py", ".c")

_TORCH_WEIGHTS = ".weights.safetensors"
_LOADER = f'''

def load(path=None):
    """The model in eval mode, with the weights that were written beside this file."""
    from pathlib import Path

    from safetensors.torch import load_file

    stored = load_file(path or Path(__file__).with_suffix("{_TORCH_WEIGHTS}"))
    model = Model()
    state = model.state_dict(keep_vars=True)
    shared = {{id(state[key]): tensor for key, tensor in stored.items()}}  # Ties are stored once.
    model.load_state_dict({{key: shared[id(tensor)] for key, tensor in state.items()}})
    return model.eval()
'''


@coding_memory_errors("exporting")
def export(
    network: Any,
    path: Location,
    weights: Any = None,
    *,
    seed: int | None = None,
    metadata: Mapping[str, str] | None = None,
    target: str | None = None,
    numerics: str = "fast",
    hints: Mapping[str, int] | None = None,
) -> list[Path]:
    """Write a network in the format that the suffix of `path` names, and return the files.

    `network` is a `Model`, a module of `shapewright.torch`, or a plan with `weights` or `seed` as
    for `compile`. `target`, `numerics` and `hints` say what C is tuned for. Weights from
    `shapewright train` add their classes and scaling to `metadata`, in place of any others.
    """
    path = check_suffix(path)
    module = _module_of(network)
    if path.suffix != ".c" and (target or hints or numerics != "fast"):
        message = f"a target, numerics and hints are for C, not for {path.suffix}"
        raise ShapewrightError("E_ARGUMENT", message)
    if hasattr(network, "changed_nodes") and (changed := network.changed_nodes()):
        message = f"export writes the plan, which lacks the changes to {listed(changed[:8], 'and')}"
        warnings.warn(f"{message}; make them in the definition", stacklevel=3)
    metadata = checked_metadata(getattr(network, "metadata", {}) if metadata is None else metadata)
    if isinstance(weights, str | os.PathLike) and (preparation := read_preparation(weights)):
        metadata = {**metadata, PREPARATION_KEY: preparation}

    def state() -> Mapping[str, Array]:
        if weights is None and hasattr(network, "stored_state"):
            return dict(network.stored_state)
        holds_weights = weights is None and not isinstance(network, Plan | Module)
        given = network.state_dict() if holds_weights else weights
        return state_for(module, given, seed, keep_bfloat16=True)

    match path.suffix:
        case ".safetensors":
            save_model(path, module, state(), metadata)
            return [path]
        case ".onnx":
            from shapewright.onnx import write_model

            return write_model(path, module, state(), metadata)
        case ".py":
            plan = module.plan
            return _write_torch(path, plan.to_python_source(), plan, state(), metadata)
    from shapewright.exporting.c_library import write_library

    return write_library(path, module, state(), target, numerics, hints)


def check_suffix(path: Any) -> Path:
    """`path`, if its name says which format to write."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix not in SUFFIXES:
        message = f"cannot tell which format {path!s:.200} is"
        raise ShapewrightError("E_ARGUMENT", message, fix=f"end it in {listed(SUFFIXES, 'or')}")
    return expanded(path)


def _module_of(network: Any) -> Module:
    if isinstance(module := getattr(network, "module", network), Module):
        if module.has_plan:
            return module
        from shapewright.native.networks import native_module  # Exporting a plan needs no LLVM.

        return native_module(module, "export")
    if isinstance(plan := getattr(network, "plan", network), Plan):
        return plan.to_module()
    message = f"export takes a plan, a model or one of our modules, not {type(network).__name__}"
    raise ShapewrightError("E_ARGUMENT", message)


def _write_torch(
    path: Path, source: str, plan: Plan, state: Mapping[str, Array], metadata: Mapping[str, str]
) -> list[Path]:
    weights = path.with_suffix(_TORCH_WEIGHTS)
    tensors = {key: state[key] for key, entry in plan.state.items() if not entry.tied_to}
    with replacing(path) as code, replacing(weights) as data:
        code.write((source + _LOADER).encode())
        write_safetensors(data, tensors, metadata)
    return [path, weights]
