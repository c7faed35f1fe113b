"""Finds and reads the files of a config."""

from __future__ import annotations

import ast
import os
from pathlib import Path

from shapewright.diagnostics import ShapewrightError, Source, closest, read_source
from shapewright.diagnostics.files import is_file
from shapewright.plan import Limits

SUFFIX = ".hndl"


def read_config(path: str | os.PathLike[str], limits: Limits) -> Source:
    """The text of a config file, unless it is too long."""
    if is_file(path):
        limits.check("max_source_bytes", Path(path).stat().st_size, f"the size of {path} in bytes")
    return read_source(path, max_bytes=limits.max_source_bytes)


def locate(statement: ast.ImportFrom, directory: Path | None) -> Path:
    """The file that `statement` names, which must lie in or below `directory`."""
    relative = Path(*(statement.module or "").split(".")).with_suffix(SUFFIX)
    if directory is None:
        raise ShapewrightError(
            "E_SYNTAX",
            f"this text is not in a file, so there is no folder to find {relative} in",
            fix="save it and use resolve_file, or pass directory= to resolve",
        )
    path = directory / relative
    real = Path(os.path.realpath(path))
    if statement.level > 1 or not real.is_relative_to(os.path.realpath(directory)):
        raise ShapewrightError(
            "E_SYNTAX",
            f"{relative} lies outside this file's folder",
            fix="import only from files beside or below this one",
        )
    if not is_file(path):
        near = closest(relative.stem, (each.stem for each in directory.glob(f"*{SUFFIX}")))
        fix = f"did you mean {near}?" if near else f"only other {SUFFIX} files can be imported"
        raise ShapewrightError("E_SYNTAX", f"there is no file {path} to import", fix=fix)
    return path
