"""The whole state of a module, whether or not it has a plan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from shapewright.diagnostics import Note, ShapewrightError, counted
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.nodes import DType
from shapewright.module import Module, Weight
from shapewright.module.signature import format_sizes
from shapewright.weights.files import BFLOAT16, read_checkpoint, release, widen

_MAX_SHOWN = 6
_HALVES = {NUMPY_DTYPES[each]: each for each in (DType.BF16, DType.F16)}
_NARROWED_AT_ONCE = 2**16  # What fits in cache anyway gains nothing.


def state_for(
    module: Module, weights: Any, seed: int | None = None, *, keep_bfloat16: bool = False
) -> dict[str, Array]:
    """As `load_state`. Without a plan nothing is renamed, and nothing can be initialised."""
    if module.has_plan:
        from shapewright.weights.loading import load_state

        return load_state(module.plan, weights, seed, keep_bfloat16=keep_bfloat16)
    if weights is None and module.state:
        message = "a network that has no plan cannot initialise its weights"
        raise ShapewrightError("E_WEIGHTS", message, fix="pass weights=")
    tensors = read_checkpoint({} if weights is None else weights)
    if faults := _faults(module.state, tensors):
        raise ShapewrightError(
            "E_WEIGHTS",
            f"the weights do not fit the network, in {counted(len(faults), 'tensor')}",
            notes=[Note(fault) for fault in faults[:_MAX_SHOWN]],
            fix="nothing was loaded; check that the checkpoint belongs to this network",
        )
    arrays = {}
    for key, weight in module.state.items():
        if not weight.tied_to:
            array = tensors[key]
            if weight.dtype is DType.F32 and not (keep_bfloat16 and array.dtype == BFLOAT16):
                array = widen(array)
            arrays[key] = np.require(array, requirements=["C", "A"])
    return {key: arrays[weight.tied_to or key] for key, weight in module.state.items()}


def narrowed_keys(table: Mapping[str, Weight], state: Mapping[str, Array]) -> dict[str, DType]:
    """The keys whose arrays have 16 bits, though the program takes float32, with their dtypes."""
    floats = (key for key, weight in table.items() if weight.dtype is DType.F32 and key in state)
    return {key: half for key in floats if (half := _HALVES.get(state[key].dtype))}


def narrowest(array: Array) -> Array:
    """A large float32 matrix in 16 bits, if that loses nothing, as when it was trained in them."""
    if array.dtype != np.float32 or array.ndim != 2 or array.size < _NARROWED_AT_ONCE:
        return array
    flat = array.reshape(-1)
    for dtype, rounded in (BFLOAT16, _upper_halves), (np.float16, _as_float16):
        narrow = np.empty(len(flat), dtype)
        for start in range(0, len(flat), _NARROWED_AT_ONCE):
            part = slice(start, start + _NARROWED_AT_ONCE)
            narrow[part] = rounded(flat[part])
            if not np.array_equal(widen(narrow[part]), flat[part]):
                break
        else:
            release(array)
            return narrow.reshape(array.shape)
    return array


def _upper_halves(array: Array) -> Array:
    return array.view(np.uint32) >> 16


def _as_float16(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.float16)


def as_computed(table: Mapping[str, Weight], state: Mapping[str, Array]) -> dict[str, Array]:
    """The state as kernels take it. Only matrices are large and simple enough to stay narrow."""
    wide = (key for key in narrowed_keys(table, state) if state[key].ndim != 2)
    return {**state, **{key: widen(state[key]) for key in wide}}


def _faults(state: Mapping[str, Weight], tensors: Mapping[str, Array]) -> list[str]:
    faults = [f"unexpected: {key}" for key in tensors if key not in state]
    for key, (dtype, shape, _, owner) in state.items():
        array, wanted = tensors.get(key), NUMPY_DTYPES[dtype]
        if array is None:
            faults += [] if owner else [f"missing: {key} {format_sizes(shape)}"]
            continue
        widens = dtype is DType.F32 and (array.dtype.kind == "f" or array.dtype == BFLOAT16)
        if array.shape != shape or not (widens or array.dtype == wanted):
            given = f"{array.dtype.name}{format_sizes(array.shape)}"
            faults.append(f"{key} must be {wanted.name}{format_sizes(shape)}, not {given}")
        elif owner and not np.array_equal(array, tensors.get(owner, array), equal_nan=True):
            faults.append(f"{key} and {owner} differ, but in the network they are one tensor")
    return faults
