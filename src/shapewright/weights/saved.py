"""A saved model: one safetensors file, with the network in its metadata. It is only data."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.files import expanded
from shapewright.diagnostics.writing import replacing
from shapewright.ir.arrays import Array
from shapewright.module import Module, as_module
from shapewright.module.module import no_plan
from shapewright.weights.files import PLAN_KEY, STORED_DTYPES, read_metadata
from shapewright.weights.locations import Location, weight_files

if TYPE_CHECKING:
    from shapewright.plan import Plan

FORMAT_KEY = "shapewright.format"
MODULE_KEY = "shapewright.module"
# The text that holds the network, in each format. A plan is still written in the first.
_PLAN_FORMAT, _MODULE_FORMAT = "1", "2"
_NETWORK_KEYS = {_PLAN_FORMAT: PLAN_KEY, _MODULE_FORMAT: MODULE_KEY}
PREPARATION_KEY = "shapewright.preparation"
SUFFIX = ".safetensors"

_ALIGNMENT = 64
_DTYPE_NAMES = {np.dtype(code): name for name, code in STORED_DTYPES.items()}


class SavedModel(NamedTuple):
    """The header of a saved model. `metadata` is every text but the network and the version."""

    path: Path
    version: str
    text: str
    metadata: dict[str, str]

    @property
    def has_plan(self) -> bool:
        return self.version == _PLAN_FORMAT

    @property
    def plan_json(self) -> str:
        if not self.has_plan:
            raise no_plan(f"the network in {self.path}")
        return self.text

    def network(self, registry: Any = None, limits: Any = None) -> Plan | Module:
        if self.version == _MODULE_FORMAT:
            from shapewright.module.text import from_json

            return from_json(self.text)
        from shapewright.plan import Plan

        return Plan.from_json(self.text, registry=registry, limits=limits)


def save_model(
    path: Location,
    network: Plan | Module,
    state: Mapping[str, Array],
    metadata: Mapping[str, str] = {},
) -> None:
    """Write a network and its state, as `state_for` gives it. A tied tensor is stored once."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix != SUFFIX:
        raise ShapewrightError(
            "E_ARGUMENT",
            f"the name of a saved model must end in {SUFFIX}, unlike {path!s:.200}",
            fix="shapewright.export writes the other formats",
        )
    module = as_module(network)
    owners = {key: entry for key, entry in module.state.items() if not entry.tied_to}
    for key, entry in owners.items():
        if key not in state or state[key].shape != entry.shape:
            message = f"the state to save needs {key}, of shape {list(entry.shape)}"
            raise ShapewrightError("E_WEIGHTS", message)
    if module.has_plan:
        version, text = _PLAN_FORMAT, module.plan.to_json()
    else:
        from shapewright.module.text import to_json

        version, text = _MODULE_FORMAT, to_json(module)
    key = _NETWORK_KEYS[version]
    texts = {**checked_metadata(metadata, key), FORMAT_KEY: version, key: text}
    with replacing(expanded(path)) as file:
        write_safetensors(file, {key: state[key] for key in owners}, texts)


def read_saved(location: Location) -> SavedModel:
    """The header of the saved model at a path or `hf://` address, if this release can read it."""
    if not isinstance(location, str | os.PathLike):
        message = f"a saved model is given by its path, not as a {type(location).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)
    path = weight_files(location)[0]
    texts = read_metadata(path) if _looks_like_safetensors(path) else None
    version = (texts or {}).pop(FORMAT_KEY, _PLAN_FORMAT)
    if version not in _NETWORK_KEYS:
        raise ShapewrightError(
            "E_STATE_VERSION",
            f"{path} has format version {version!r:.20}, "
            f"but this release reads {listed(_NETWORK_KEYS)}",
            fix="upgrade Shapewright",
        )
    if texts is None or _NETWORK_KEYS[version] not in texts:
        problem = "is not a saved model" if texts is None else "holds weights, but no network"
        raise ShapewrightError(
            "E_FILE",
            f"{path} {problem}",
            fix="a checkpoint needs its definition: compile(plan, weights=FILE), or "
            "NET --weights FILE",
        )
    return SavedModel(path, version, texts.pop(_NETWORK_KEYS[version]), texts)


def read_preparation(weights: Location) -> str | None:
    """The JSON in which `shapewright train` noted how it prepared the data for these weights."""
    return read_text(weights, PREPARATION_KEY)


def read_text(weights: Location, key: str) -> str | None:
    """One text of a checkpoint's metadata, if it has any."""
    path = weight_files(weights)[0]
    return read_metadata(path).get(key) if _looks_like_safetensors(path) else None


def write_safetensors(
    file: BinaryIO, tensors: Mapping[str, Array], metadata: Mapping[str, str]
) -> None:
    """The library's own writer lacks bfloat16, and would hold a copy of every tensor."""
    # The format allows no gaps, so only going from wide to narrow keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)
    header: dict[str, Any] = {"__metadata__": dict(sorted(metadata.items()))}
    end = 0
    for name, array in ordered:
        offsets = [end, end := end + array.nbytes]
        dtype = _DTYPE_NAMES[array.dtype.newbyteorder("<")]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    # A plan may name a file whose name is not Unicode, which readers would refuse.
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, array in ordered:
        file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)


def _looks_like_safetensors(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(9)[8:] == b"{"
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error.strerror}") from None


def checked_metadata(metadata: Any, network_key: str = PLAN_KEY) -> Mapping[str, str]:
    if not isinstance(metadata, Mapping) or not all(
        isinstance(key, str) and isinstance(text, str) for key, text in metadata.items()
    ):
        message = "metadata must map strings to strings"
        raise ShapewrightError("E_ARGUMENT", message, fix="store other values with json.dumps")
    if taken := sorted(metadata.keys() & {FORMAT_KEY, PLAN_KEY, network_key}):
        raise ShapewrightError("E_ARGUMENT", f"the metadata key {taken[0]} is the format's own")
    return metadata
