"""Loads a checkpoint into a module, renaming its keys on the way."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import DType
from shapewright.plan.state import StateEntry
from shapewright.tensor import Init
from shapewright.weights import read_checkpoint, widen
from shapewright.weights.files import BFLOAT16
from shapewright.weights.matching import match, unwrapped

KeyMap = Mapping[str, str] | Callable[[str], str | None]


class CheckpointError(ShapewrightError, RuntimeError):
    """A checkpoint does not fit. Code written for `load_state_dict` catches a `RuntimeError`."""


def load_weights(
    model: nn.Module,
    source: str | os.PathLike[str] | Mapping[str, Any],
    *,
    key_map: KeyMap | None = None,
    strict: bool = True,
) -> None:
    """Copy a checkpoint (a path, `hf://owner/repo` or a mapping) into `model`: all of it, or none.

    `key_map` replaces the first of its prefixes that a key has, or is a function of the key that
    may give None to skip it. `nodes.n_` may be left out. Unless `strict`, keys that only one side
    has are passed over.
    """
    if not isinstance(model, nn.Module):
        raise ShapewrightError("E_ARGUMENT", f"load_weights takes a module, not {model!r:.60}")
    if not (key_map is None or _maps_prefixes(key_map) or callable(key_map)):
        message = f"key_map must map prefixes to prefixes or be a function, not {key_map!r:.60}"
        raise ShapewrightError("E_ARGUMENT", message)
    state = _entries(model)
    arrays = _renamed(read_checkpoint(source), key_map, state)
    if not strict:
        arrays = {key: array for key, array in arrays.items() if key in state}
        state = {key: state[key] for key in arrays}
    name = "the checkpoint" if isinstance(source, Mapping) else str(source)
    try:
        fitted = match(state, arrays, (), name)
    except ShapewrightError as error:
        fix = "nothing was loaded; key_map= renames keys, and strict=False skips stray ones"
        raise CheckpointError(error.code, error.message, notes=error.notes, fix=fix) from None
    tensors = {
        key: torch.tensor(widen(array) if array.dtype == BFLOAT16 else array)
        for key, array in fitted.items()
    }
    model.load_state_dict(tensors, strict=False)


def _maps_prefixes(key_map: object) -> bool:
    return isinstance(key_map, Mapping) and all(isinstance(each, str) for each in key_map.values())


def _entries(model: nn.Module) -> dict[str, StateEntry]:
    """The state as it is now, which is not the plan's once a layer was replaced."""
    owners: dict[torch.Tensor, str] = {}
    entries = {}
    for key, tensor in model.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.Tensor):
            owner = owners.setdefault(tensor, key)
            entries[key] = StateEntry(
                node="",
                path=key,
                shape=tuple(tensor.shape),
                dtype=DType.F32 if tensor.is_floating_point() else DType.I64,
                init=Init("module"),
                is_parameter=isinstance(tensor, nn.Parameter),
                trainable=tensor.requires_grad,
                tied_to=None if owner == key else owner,
            )
    return entries


def _renamed(
    arrays: Mapping[str, Array], key_map: KeyMap | None, state: Mapping[str, StateEntry]
) -> dict[str, Array]:
    origins: dict[str, str] = {}
    for stored in arrays:
        if (name := _mapped(stored, key_map)) is not None:
            bare = unwrapped(name, state)
            spellings = (bare, f"nodes.n_{name}", f"nodes.{name}", f"nodes.n_{bare}")
            key = next((each for each in spellings if each in state), name)
            if origins.setdefault(key, stored) != stored:
                raise CheckpointError("E_WEIGHTS", f"{origins[key]} and {stored} both become {key}")
    return {key: arrays[stored] for key, stored in origins.items()}


def _mapped(key: str, key_map: KeyMap | None) -> str | None:
    if callable(key_map):
        name: object = key_map(key)
        if name is None or isinstance(name, str):
            return name
        message = f"key_map must give a string or None, but gave {name!r:.60} for {key}"
        raise ShapewrightError("E_ARGUMENT", message)
    for prefix, replacement in (key_map or {}).items():
        if key.startswith(prefix):
            return replacement + key.removeprefix(prefix)
    return key
