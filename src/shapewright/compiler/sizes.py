"""Sizes stay symbolic in machine code if they have a `typical` value. This is where that ends."""

from __future__ import annotations

from shapewright import dims
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size

_LARGE = 4  # times the typical value of each run-time size


def in_large_call(size: Size) -> int:
    """Speed is tuned for the typical sizes, and memory for larger ones, where it runs short."""
    return dims.value_of(size, lambda symbol: min(_LARGE * (symbol.typical or 1), symbol.high))


class NeedsSizesError(ShapewrightError):
    """One piece of code cannot serve every size, though the program compiles once it is bound."""

    def __init__(self, reason: str) -> None:
        super().__init__("E_UNSUPPORTED", reason, fix="bind the symbols first")
