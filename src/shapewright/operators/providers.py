"""How a user tells `pretrained` to rebuild a model whose checkpoint holds only weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shapewright.diagnostics import ShapewrightError, listed

CONTRACTS = ("tensor", "ids", "pixels")


@dataclass(frozen=True, slots=True)
class Provider:
    """`build()` gives the untrained module. Each of the `readouts` is called as `f(model, x)`."""

    build: Callable[..., Any]
    readouts: Mapping[str, Callable[..., Any]]
    contract: str = "tensor"
    shape_fn: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if self.contract not in CONTRACTS:
            message = f"the contract must be {listed(CONTRACTS, 'or')}, not {self.contract!r:.60}"
            raise ShapewrightError("E_REGISTRY", message)
        functions = {f"the readout {name}": each for name, each in self.readouts.items()}
        functions["build"] = self.build
        if self.shape_fn is not None:
            functions["shape_fn"] = self.shape_fn
        for what, function in functions.items():
            if not callable(function):
                message = f"{what} must be a function, not {function!r:.60}"
                raise ShapewrightError("E_REGISTRY", message)
