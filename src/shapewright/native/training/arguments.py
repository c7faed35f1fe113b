"""Checks on the numbers that configure training."""

from __future__ import annotations

import math
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from shapewright.diagnostics import ShapewrightError


def number(name: str, value: Any, *, below: float = math.inf, most: float = math.inf) -> float:
    """`value` as a finite float that is not negative."""
    if isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            result = float(value)
            if 0 <= result < below and result <= most:
                return result
    limit = f" and below {below}" if below < most else f" and at most {most}" * (most < below)
    message = f"{name} must be a finite number, at least 0{limit}, not {value!r:.60}"
    raise ShapewrightError("E_ARGUMENT", message)


def integer(name: str, value: Any) -> int:
    """`value` as an int that fits in 64 bits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or abs(int(value)) >= 2**63:
        raise ShapewrightError("E_ARGUMENT", f"{name} must be a 64-bit integer, not {value!r:.60}")
    return int(value)
