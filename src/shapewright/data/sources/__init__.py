"""The kinds of training data, read but not yet fitted to a network."""

from __future__ import annotations

import os
from pathlib import Path

from shapewright.data import records
from shapewright.data.sources.archive import Archive
from shapewright.data.sources.folder import PictureFolder
from shapewright.data.sources.source import Reading, Source, converted
from shapewright.data.sources.table import TableFile
from shapewright.data.sources.text import TEXT_SUFFIXES, TextFile
from shapewright.diagnostics import ShapewrightError

__all__ = ["Reading", "Source", "converted", "open_source"]


def open_source(path: Path, reading: Reading) -> Source:
    suffix = path.suffix.lower()
    if not os.path.exists(path):  # noqa: PTH110 (Path's raises for a long name)
        raise ShapewrightError("E_FILE", f"cannot read {path}: there is no such file or folder")
    if path.is_dir():
        return PictureFolder(path, reading)
    if suffix == ".npz":
        return Archive(path, reading)
    if suffix in TEXT_SUFFIXES and reading.needs_target and not reading.target:
        return TextFile(path, reading)
    if suffix in (*records.SUFFIXES, *TEXT_SUFFIXES):
        return TableFile(path, reading)
    raise ShapewrightError(
        "E_DATA",
        f"{path} is not a kind of data that can be read",
        fix="give a .csv, .xlsx, .parquet, .npz or .txt file, "
        "or a folder with a folder of images for each class",
    )
