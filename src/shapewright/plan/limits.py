"""Bounds on the size of a network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from shapewright.diagnostics import ShapewrightError, Span, closest, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.dims import MAX_SIZE


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits, each of which `limits={name: value}` overrides.

    `max_elements` counts one sample of one tensor. `max_steps` bounds how many expressions a
    config may evaluate. `max_iterations` is HNDL's and has no effect: this solver does not sweep.
    """

    max_nodes: int = 100_000
    max_edges: int = 1_000_000
    max_source_bytes: int = 4 * 2**20
    max_dimension: int = MAX_SIZE
    max_elements: int = MAX_SIZE
    max_state_bytes: int = 2**42
    max_iterations: int = 256
    max_steps: int = 3_000_000

    @classmethod
    def of(cls, overrides: Limits | Mapping[str, Any] | None) -> Limits:
        """The limits that a user's `limits=` argument asks for."""
        if overrides is None or isinstance(overrides, Limits):
            return overrides or cls()
        if not isinstance(overrides, Mapping):
            raise ShapewrightError("E_RESOURCE", "limits must map names to positive integers")
        names = [each.name for each in fields(cls)]
        for name, value in overrides.items():
            if name not in names:
                near = closest(str(name), names)
                fix = f"did you mean {near}?" if near else f"the limits are {listed(names, 'and')}"
                raise ShapewrightError("E_RESOURCE", f"there is no limit {name!r}", fix=fix)
            checked_number(f"the limit {name}", value, int, least=1, code="E_RESOURCE")
        return cls(**{name: int(value) for name, value in overrides.items()})

    def check(self, name: str, amount: int, what: str, span: Span | None = None) -> None:
        """Refuse an `amount` above the limit `name`. `what` reads like "the number of nodes"."""
        if amount > (limit := getattr(self, name)):
            shown = f"{amount:,}" if amount < 10**30 else "astronomical"
            raise ShapewrightError(
                "E_RESOURCE",
                f"{what} is {shown}, above the limit {name} of {limit:,}",
                span=span,
                fix=f'raise it with limits={{"{name}": {amount}}}' if amount <= MAX_SIZE else None,
            )
