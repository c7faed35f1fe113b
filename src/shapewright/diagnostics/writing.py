"""Writes files so that a failure, or a crash, leaves what was there before."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from shapewright.diagnostics.errors import ShapewrightError
from shapewright.diagnostics.locking import locked_new_file, remove_abandoned

_SECONDS_FOR_READERS = 5


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block has ended well. Raises `E_FILE`.

    Whoever has the old file open or mapped keeps its contents. Its permissions carry over, and a
    link is written through.
    """
    try:
        if "\0" in os.fspath(path):
            raise OSError("a name cannot hold a null character")
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise OSError("it is a folder" if target.is_dir() else "it is not a plain file")
        with partial_file(target) as file:
            if sys.platform != "win32":  # There, a read-only file could not be removed again.
                with contextlib.suppress(OSError):
                    os.fchmod(file.fileno(), target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        message = f"cannot write {os.fspath(path)}: {error.strerror or error}"
        raise ShapewrightError("E_FILE", message) from None


@contextlib.contextmanager
def partial_file(target: Path, permissions: int = 0o666) -> Iterator[BinaryIO]:
    """A file beside `target` that is renamed to it once the block has ended well.

    If its writer is killed, the next such file in that folder removes it.
    """
    remove_abandoned(target.parent)
    with locked_new_file(target.parent, permissions) as file:
        path = Path(file.name)
        try:
            with file:
                yield file
            _rename(path, target)
        finally:
            path.unlink(missing_ok=True)


def _rename(path: Path, target: Path) -> None:
    if sys.platform == "win32":
        # An open file cannot be replaced there, and loading a model must not end its training.
        deadline = time.monotonic() + _SECONDS_FOR_READERS
        while time.monotonic() < deadline:
            with contextlib.suppress(PermissionError):
                path.replace(target)
                return
            time.sleep(0.02)
    path.replace(target)
