"""A checkpoint: one safetensors file with all that a run needs to go on as if it never stopped."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shapewright.data.dataset import digest_of
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.writing import replacing
from shapewright.ir.arrays import Array
from shapewright.weights.files import read_checkpoint, read_metadata
from shapewright.weights.saved import write_safetensors

METADATA_KEY = "shapewright.checkpoint"
VERSION = 1

# The parts of an identity that are digests, and mean nothing to a reader.
_DIGESTS = {"network": "the network", "data": "the data", "weights": "the initial --weights"}


@dataclass
class Position:
    """How far a run has come: the metrics of each finished epoch, and the sums of the next."""

    history: list[dict[str, float]] = field(default_factory=list)
    batch: int = 0
    loss_sum: float = 0.0
    weight_sum: int = 0

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def best_epoch(self) -> int | None:
        """The first with the least validation loss, counted from 1."""
        losses = [metrics["val_loss"] for metrics in self.history if "val_loss" in metrics]
        return losses.index(min(losses)) + 1 if losses else None


class Checkpoint(NamedTuple):
    """`identity` holds whatever must be the same for the run to be resumed."""

    identity: dict[str, Any]
    position: Position
    snapshot: Mapping[str, Array]


def write(path: Path, checkpoint: Checkpoint) -> None:
    header = {
        "version": VERSION,
        "identity": checkpoint.identity,
        "position": asdict(checkpoint.position),
        "checksum": _checksum(checkpoint.snapshot),
    }
    with replacing(path) as file:
        write_safetensors(file, checkpoint.snapshot, {METADATA_KEY: json.dumps(header)})


def read(path: Path) -> Checkpoint:
    fix = "restore it from a copy, or start again with --overwrite"
    try:
        header = json.loads(read_metadata(path)[METADATA_KEY])
        if header["version"] != VERSION:
            message = f"{path} has format version {header['version']}, and this is {VERSION}"
            raise ShapewrightError("E_STATE_VERSION", message, fix="upgrade Shapewright")
        snapshot = read_checkpoint(path)
        if header["checksum"] != _checksum(snapshot):
            raise ShapewrightError("E_FILE", f"{path} is damaged: its checksum is wrong", fix=fix)
        return Checkpoint(dict(header["identity"]), Position(**header["position"]), snapshot)
    except (json.JSONDecodeError, KeyError, TypeError):
        raise ShapewrightError("E_FILE", f"{path} is not a run's checkpoint", fix=fix) from None


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """What has changed between two identities, in words."""

    def said(value: Any) -> str:
        if isinstance(value, list):
            return " ".join(value)
        return "unset" if value is None else str(value)

    changes = []
    for key in now:
        if (old := before.get(key)) != now[key]:
            name = "the number of ranks" if key == "ranks" else f"--{key.replace('_', '-')}"
            changes.append(_DIGESTS.get(key) or f"{name} (then {said(old)}, now {said(now[key])})")
    return changes


def _checksum(snapshot: Mapping[str, Array]) -> str:
    return digest_of(snapshot[name] for name in sorted(snapshot))
