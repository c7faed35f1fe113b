"""What HNDL makes of a config, if it is installed. Only its public functions are called."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from fuzzing.isolation import Fault
from shapewright.plan import Plan

IS_INSTALLED = find_spec("hndl") is not None

_SMALL = {"max_state_bytes": 2**24, "max_elements": 2**20}


def resolve(source: str, contract: Mapping[str, Any]) -> Any:
    """HNDL's plan, or None if it has none. It refuses some configs with a raw exception."""
    if not IS_INSTALLED:
        return None
    hndl = importlib.import_module("hndl")
    try:
        return hndl.resolve(source, **contract)
    except Exception:
        return None


def runs(theirs: Any) -> bool:
    """Whether HNDL's plan builds and takes an input. One that is too large to try is believed."""
    torch = importlib.import_module("torch")
    try:
        module = _built(theirs).eval()
        module(
            *(
                torch.zeros(2, *port["shape"][1:], dtype=getattr(torch, port["dtype"]))
                for port in theirs.inputs.values()
            )
        )
    except Exception as error:
        return getattr(error, "code", None) == "E_RESOURCE"
    return True


def compare(ours: Plan, theirs: Any) -> Fault | None:
    """The first difference in a node, in the digest or in the state."""
    for own, other in zip(ours.nodes, theirs.nodes, strict=True):
        for field in ("id", "op", "args", "input_shapes", "output_shapes"):
            if (mine := getattr(own, field)) != (wanted := getattr(other, field)):
                return Fault(f"HNDL has other {field} for {own.op}", f"{wanted}, not {mine}")
    if ours.semantic_digest != theirs.semantic_digest:
        return Fault("HNDL has another digest")
    try:
        state = _built(theirs).state_dict()
    except Exception:
        return None
    mine = {key: entry.shape for key, entry in ours.state.items()}
    if (wanted := {key: tuple(tensor.shape) for key, tensor in state.items()}) != mine:
        return Fault("HNDL has another state", f"{wanted}, not {mine}")
    return None


def _built(theirs: Any) -> Any:
    return importlib.import_module("hndl.torch").build(theirs, device="cpu", limits=_SMALL)
