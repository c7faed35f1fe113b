"""The names of a trainer's arrays, and the form in which they are saved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array, materialised

SNAPSHOT_PREFIX = "trainer."
"""What a snapshot's names start with, unless they are state keys."""
VERSION, STEPS, SEED, LR, SIZES = (
    SNAPSHOT_PREFIX + name for name in ("version", "steps", "seed", "lr", "sizes")
)
PENDING = SNAPSHOT_PREFIX + "pending"
SNAPSHOT_VERSION = 1


def moment_key(moment: str, parameter: str) -> str:
    return f"{SNAPSHOT_PREFIX}{moment}.{parameter}"


def sum_key(name: str) -> str:
    """Where a gradient, or the loss, is accumulated."""
    return moment_key("sum", name)


def checked_snapshot(given: Any, own: Mapping[str, Array], accumulate: int) -> dict[str, Array]:
    """`given`, if it is laid out like `own`."""
    if not isinstance(given, Mapping) or VERSION not in given:
        raise _misfit("it is not a trainer's snapshot", "to start from weights, pass weights=")
    arrays = {name: np.asarray(materialised(array)) for name, array in given.items()}
    if (version := arrays[VERSION].tolist()) != SNAPSHOT_VERSION:
        message = f"the snapshot has version {version}, and this release reads {SNAPSHOT_VERSION}"
        raise ShapewrightError("E_STATE_VERSION", message)
    for name in sorted(own.keys() ^ arrays.keys(), key=str):
        raise _misfit(f"it lacks {name}" if name in own else f"it also has {name}")
    for name, wanted in own.items():
        array = arrays[name]
        shape = (*array.shape[:1], *wanted.shape[1:]) if name == SIZES else wanted.shape
        if (array.dtype, array.shape) != (wanted.dtype, shape):
            kinds = f"{array.dtype}{list(array.shape)}, not {wanted.dtype}{list(shape)}"
            raise _misfit(f"{name} is {kinds}")
    if arrays[STEPS] < 0 or not 0 <= arrays[LR] < np.inf or (arrays[SIZES] < 1).any():
        raise _misfit("its step count, learning rate or sizes are out of range", "it is damaged")
    if not 0 <= arrays.get(PENDING, 0) < accumulate:
        raise _misfit(f"it has summed {arrays[PENDING]} batches, and accumulate is {accumulate}")
    return arrays


def _misfit(
    reason: str,
    fix: str = "restore it with the network, the optimizer and the options that made it",
) -> ShapewrightError:
    return ShapewrightError("E_WEIGHTS", f"the snapshot does not fit: {reason}", fix=fix)
