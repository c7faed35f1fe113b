"""Checks the values that a user gives to a plan's symbols."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shapewright.diagnostics import ShapewrightError, Span, closest, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.dims import MAX_SIZE
from shapewright.module.guards import Guard, refusal, require
from shapewright.solver import Requirements, UnsatisfiableError


class Origin(NamedTuple):
    """The call or the stated shape that a requirement comes from."""

    name: str
    node: str | None
    span: Span | None


def read_values(
    symbols: Sequence[str], requirements: Requirements, values: Mapping[str, Any]
) -> dict[str, int]:
    """The values of `bind`, checked, and with those that they force on other symbols."""
    for name, value in values.items():
        if name not in symbols:
            near = closest(name, symbols)
            known = f"it has {listed(symbols) or 'none'}"
            fix = f"did you mean {near}?" if near else known
            raise ShapewrightError("E_ARGUMENT", f"the plan has no symbol {name}", fix=fix)
        if not 1 <= checked_number(name, value, int) <= MAX_SIZE:
            raise ShapewrightError("E_CONSTRAINT", f"{name} must be a positive 63-bit size")
    fixed = {name: int(value) for name, value in values.items()}
    check_values(requirements, fixed, "E_CONSTRAINT")
    try:
        forced = requirements.given(fixed).forced
    except UnsatisfiableError:
        guards = guards_of(requirements)
        raise refusal(guards, guards, fixed, "E_CONSTRAINT") from None
    return fixed | {symbol.name: value for symbol, value in forced.items()}


def check_values(requirements: Requirements, values: Mapping[str, int], code: str) -> None:
    require(guards_of(requirements), values, code)


def guards_of(requirements: Requirements) -> tuple[Guard, ...]:
    """Each with the first of the calls or shapes that need it."""
    guards = []
    for size, low, high, claims in requirements.conditions:
        origin = (claims[0].site.name, claims[0].site.span) if claims else (None, None)
        guards.append(Guard(size, low, high, *origin))
    return tuple(guards)
