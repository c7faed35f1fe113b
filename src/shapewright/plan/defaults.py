"""Inputs that a call may leave out, and the number that then fills them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.dims import symbols_of
from shapewright.plan.plan import Plan

_TYPES = {"bool": (bool,), "int32": (int,), "int64": (int,)}
_INT32 = range(-(2**31), 2**31)


class Default(NamedTuple):
    value: Any
    span: Span | None = None


def with_defaults(plan: Plan, defaults: Mapping[str, Default]) -> Plan:
    """`plan`, in which these inputs are optional."""
    required = [port for name, port in plan.inputs.items() if name not in defaults]
    known = {symbol for port in required for size in port.sizes for symbol in symbols_of(size)}
    for name, (value, span) in defaults.items():
        port = plan.inputs[name]
        is_held = type(value) is not int or value in _INT32
        if type(value) not in _TYPES.get(port.dtype, (int, float)) or not is_held:
            message = f"the {port.dtype} input {name} cannot be filled with {value!r:.60}"
            raise ShapewrightError("E_SCHEMA", message, span=span)
        if unknown := sorted({s for size in port.sizes for s in symbols_of(size)} - known):
            message = f"{name} cannot be optional, since no required input gives {unknown[0]}"
            raise ShapewrightError("E_SCHEMA", message, span=span)
    values = {name: each.value for name, each in defaults.items()}
    return replace(plan, defaults=values) if values else plan
