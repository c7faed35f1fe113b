"""What HNDL makes of a config, if it is installed. Only its public functions are called."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from fuzzing.isolation import Fault
from shapewright.plan import Plan

IS_INSTALLED = find_spec("hndl") is not None

_MAX_BUILT_ELEMENTS = 2_000_000


def resolve(source: str, contract: Mapping[str, Any]) -> Any:
    """HNDL's plan, or None if it has none. It refuses some configs with a raw exception."""
    if not IS_INSTALLED:
        return None
    hndl = importlib.import_module("hndl")
    try:
        return hndl.resolve(source, **contract)
    except Exception:
        return None


def state_shapes(theirs: Any) -> dict[str, tuple[int, ...]] | None:
    """The shapes of the state that HNDL builds, or None if it cannot build its own plan."""
    build = importlib.import_module("hndl.torch").build
    try:
        state = build(theirs, device="cpu").state_dict()
    except Exception:
        return None
    return {key: tuple(tensor.shape) for key, tensor in state.items()}


def compare(ours: Plan, theirs: Any) -> Fault | None:
    """The first difference in a node, in the digest or in the state."""
    for own, other in zip(ours.nodes, theirs.nodes, strict=True):
        for field in ("id", "op", "args", "input_shapes", "output_shapes"):
            if (mine := getattr(own, field)) != (wanted := getattr(other, field)):
                return Fault(f"HNDL has other {field} for {own.op}", f"{wanted}, not {mine}")
    if ours.semantic_digest != theirs.semantic_digest:
        return Fault("HNDL has another digest")
    if sum(entry.size for entry in ours.state.values()) > _MAX_BUILT_ELEMENTS:
        return None
    mine = {key: entry.shape for key, entry in ours.state.items()}
    if (wanted := state_shapes(theirs)) not in (None, mine):
        return Fault("HNDL has another state", f"{wanted}, not {mine}")
    return None
