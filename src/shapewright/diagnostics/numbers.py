"""The one check of an argument that must be a number."""

from __future__ import annotations

import math
import operator
from numbers import Integral, Real
from typing import Any, TypeVar

from shapewright.diagnostics.errors import ShapewrightError
from shapewright.diagnostics.wording import listed

Number = TypeVar("Number", int, float)


def is_number(value: object, kind: type[int] | type[float]) -> bool:
    """NumPy's scalars are numbers, a whole number is also a float, and a bool is neither."""
    return isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)


def checked_number(
    name: str,
    value: Any,
    kind: type[Number],
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    code: str = "E_ARGUMENT",
) -> Number:
    """`value` as an int or as a finite float, if it lies within the bounds that are given."""
    tests = [
        ("at least", operator.ge, least),
        ("above", operator.gt, above),
        ("at most", operator.le, most),
        ("below", operator.lt, below),
    ]
    bounds = [(words, holds, bound) for words, holds, bound in tests if bound is not None]
    number = _converted(value, kind)
    if number is not None and all(holds(number, bound) for _, holds, bound in bounds):
        return number
    wanted = ["an integer" if kind is int else "a finite number"]
    wanted += [listed(f"{words} {bound}" for words, _, bound in bounds)] if bounds else []
    raise ShapewrightError(code, f"{name} must be {', '.join(wanted)}, not {value!r:.60}")


def _converted(value: Any, kind: type[Number]) -> Number | None:
    try:
        if kind is int:  # An array or a tensor of rank 0 will also do.
            return None if isinstance(value, bool) else kind(operator.index(value))
        return kind(value) if is_number(value, float) and math.isfinite(value) else None
    except (TypeError, OverflowError):
        return None
