"""Sizes stay symbolic in machine code if they have a `typical` value. This is where that ends."""

from __future__ import annotations

from shapewright.diagnostics import ShapewrightError


class NeedsSizesError(ShapewrightError):
    """One piece of code cannot serve every size, though the program compiles once it is bound."""

    def __init__(self, reason: str) -> None:
        super().__init__("E_UNSUPPORTED", reason, fix="bind the symbols first")
