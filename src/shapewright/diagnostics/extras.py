"""Imports the packages that only some features need."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from shapewright.diagnostics.errors import ShapewrightError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that names the extra which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ShapewrightError(
            "E_DEPENDENCY",
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported: {error}",
            fix=f'pip install "shapewright[{extra}]"',
        ) from None
