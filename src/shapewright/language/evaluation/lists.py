"""The methods of lists, and Python's functions on sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapewright.diagnostics import ShapewrightError, counted
from shapewright.language.building.values import SEQUENCES, Value, describe
from shapewright.language.evaluation.arithmetic import bounded

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "len": len,
    "reversed": lambda items: list(reversed(items)),
    "enumerate": lambda items: list(enumerate(items)),
    "zip": lambda *sequences: list(zip(*sequences, strict=False)),
}


def apply_function(name: str, values: Sequence[Value]) -> Value:
    """The result of `len`, `reversed`, `enumerate` or `zip`."""
    if len(values) != 1 and not (name == "zip" and values):
        raise ShapewrightError("E_ARGUMENT", f"{name} takes one list, not {len(values)} values")
    for value in values:
        if type(value) not in SEQUENCES:
            message = f"{name} takes a list or a tuple, not {describe(value)}"
            raise ShapewrightError("E_SYNTAX", message)
    return _FUNCTIONS[name](*values)


def apply_method(name: str, items: Value, values: Sequence[Value]) -> Value:
    """Change a list with `append` or `pop`, and give what Python would."""
    if type(items) is not list:
        raise ShapewrightError(
            "E_SYNTAX",
            f"{name} changes a list, not {describe(items)}",
            fix="make one with square brackets and a lower-case name, as in skips = []",
        )
    if len(values) > 1 or (name == "append" and not values):
        message = f"{name} takes one value, not {counted(len(values), 'value')}"
        raise ShapewrightError("E_ARGUMENT", message)
    if name == "append":
        extend(items, values)
        return None
    place = values[0] if values else -1
    if type(place) is not int:
        raise ShapewrightError("E_ARGUMENT", f"pop takes an integer, not {describe(place)}")
    if not items:
        fix = "pop no more often than the lines before have appended"
        raise ShapewrightError("E_ARGUMENT", "this list is empty", fix=fix)
    if not -len(items) <= place < len(items):
        raise ShapewrightError("E_ARGUMENT", f"{describe(items)} has no item {place}")
    return items.pop(place)


def extend(items: list[Value], more: Sequence[Value]) -> None:
    """Add to a list in place, so that all its names see the change."""
    items += more
    bounded(items)
