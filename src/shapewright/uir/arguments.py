"""Checks what callers give to the functions of `uir`."""

from __future__ import annotations

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.program import Program


def require_program(given: object) -> None:
    if not isinstance(given, Program):
        message = f"a program is needed, not {type(given).__name__}"
        raise ShapewrightError("E_ARGUMENT", message, fix="make one with parse or parse_file")
