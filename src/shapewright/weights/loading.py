"""The whole state of a plan, from a checkpoint or from a seed."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from shapewright.diagnostics import ShapewrightError, decode_source
from shapewright.diagnostics.numbers import checked_number
from shapewright.diagnostics.resources import coding_memory_errors, require_memory
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.plan import Plan
from shapewright.plan.state import StateEntry, state_key
from shapewright.tensor import State, initial_values
from shapewright.weights.files import BFLOAT16, read_checkpoint, widen
from shapewright.weights.matching import match
from shapewright.weights.rules import parse_rules, rules_of
from shapewright.weights.selection import Selection, layer_name

Module = TypeVar("Module")


@coding_memory_errors("loading the weights")
def load_state(
    plan: Plan,
    weights: Any = None,
    seed: int | None = None,
    *,
    rules: str | None = None,
    keep_bfloat16: bool = False,
    fresh: Sequence[str] = (),
) -> dict[str, Array]:
    """A dense array for every state key of `plan`. Tied keys share one array.

    `weights` is a mapping of arrays, a path or `hf://owner/repo`; with None the state is drawn
    from `seed`. `rules` is text with `#map` lines, to use instead of the definition's own.
    Floats become float32, except that `keep_bfloat16` leaves bfloat16 as its bits, in uint16.
    The layers that the globs `fresh` choose are drawn from `seed`, and not loaded.
    """
    _check_options(seed, rules)
    owners = [entry for entry in plan.state.values() if not entry.tied_to]
    renewed = _fresh_keys(plan, fresh)
    if weights is None:
        _require_room(owners)
        arrays = _drawn(plan.state.values(), seed)
    else:
        tensors = read_checkpoint(weights)
        if rules is not None:
            mapping = parse_rules(decode_source(rules, "<rules>"))
        else:
            mapping = [] if tensors.keys() <= plan.state.keys() else rules_of(plan)
        name = os.fspath(weights) if isinstance(weights, str | os.PathLike) else "the checkpoint"
        found = match(plan.state, tensors, mapping, name, renewed)
        usable = (np.float32, BFLOAT16) if keep_bfloat16 else (np.float32,)
        _require_room(e for e in owners if e.key not in found or found[e.key].dtype not in usable)
        absent = (entry for entry in owners if entry.key not in found)
        arrays = _drawn(absent, seed if renewed else 0)
        arrays |= {
            key: _converted(array, plan.state[key], keep_bfloat16) for key, array in found.items()
        }
    return {key: arrays[entry.tied_to or key] for key, entry in plan.state.items()}


def load_into(module: Module, weights: Any, *, rules: str | None = None) -> Module:
    """Fill a module of `shapewright.torch` as `load_state` says, and return it."""
    import torch

    plan = getattr(module, "plan", None)
    if not isinstance(module, torch.nn.Module) or not isinstance(plan, Plan):
        message = f"load_into takes a module of shapewright.torch, not {type(module).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)
    if weights is None:
        raise ShapewrightError("E_ARGUMENT", "load_into needs weights, not None")
    state = load_state(plan, weights, rules=rules)
    if changed := sorted(state.keys() ^ module.state_dict().keys()):
        raise ShapewrightError(
            "E_WEIGHTS",
            f"the module and its plan disagree about {changed[0]}",
            fix="load the weights before changing layers, or use load_state_dict",
        )
    module.load_state_dict({key: torch.tensor(array) for key, array in state.items()})
    return module


def _fresh_keys(plan: Plan, globs: Sequence[str]) -> set[str]:
    keys = set(Selection.of("fresh", globs).among(plan.state, "fresh", "layer that has weights"))
    for key in sorted(keys):
        if (owner := plan.state[key].tied_to) and owner not in keys:
            raise ShapewrightError(
                "E_ARGUMENT",
                f"{layer_name(key)} cannot be fresh, since it is tied to {layer_name(owner)}",
                fix="make both fresh, or remove the tie from the definition",
            )
    return keys


def _check_options(seed: object, rules: object) -> None:
    if seed is not None:
        checked_number("seed", seed, int, code="E_SCHEMA")
    if rules is not None and not isinstance(rules, str):
        message = f"rules must be text with #map lines, not {type(rules).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)


def _require_room(entries: Iterable[StateEntry]) -> None:
    size = sum(entry.size * entry.dtype.itemsize for entry in entries)
    require_memory(size, "the weights", "use a smaller network, or a machine with more memory")


def _drawn(entries: Iterable[StateEntry], seed: int | None) -> dict[str, Array]:
    generator = np.random.default_rng(None if seed is None else int(seed) % 2**64)
    arrays: dict[str, Array] = {}
    for node, group in itertools.groupby(entries, lambda entry: entry.node):
        own = list(group)
        if not all(entry.tied_to for entry in own):
            states = [State(e.path, e.shape, e.init, e.dtype, e.is_parameter) for e in own]
            values = initial_values(states, generator)
            arrays |= {state_key(node, path): array for path, array in values.items()}
    return arrays


def _converted(array: Array, entry: StateEntry, keep_bfloat16: bool) -> Array:
    if not entry.dtype.is_float:
        array = np.asarray(array, NUMPY_DTYPES[entry.dtype])
    elif not (keep_bfloat16 and array.dtype == BFLOAT16):
        array = widen(array)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy(order="C")
