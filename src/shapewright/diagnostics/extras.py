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
            f"{purpose} needs shapewright[{extra}], and {module.partition('.')[0]} cannot be "
            f"imported: {error}",
            fix=install_command(extra),
        ) from None


def install_command(extra: str) -> str:
    """The command that adds an extra.

    It names the extra's own packages. Shapewright is on no index, so asking one for it by name
    would fail, or fetch a stranger's package.
    """
    from importlib.metadata import PackageNotFoundError, requires

    try:
        declared = [line.partition(";") for line in requires("shapewright") or ()]
    except PackageNotFoundError:
        declared = []
    packages = [name for name, _, marker in declared if f"'{extra}'" in marker.replace('"', "'")]
    return "pip install " + " ".join(f'"{name.strip()}"' for name in packages or [f".[{extra}]"])
