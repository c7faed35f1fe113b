"""Writes files so that a failure, or a crash, leaves what was there before."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from shapewright.diagnostics.errors import ShapewrightError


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
        temporary = target.with_name(f".{os.urandom(6).hex()}.partial")
        try:
            with temporary.open("xb") as file:
                with contextlib.suppress(OSError):
                    temporary.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        message = f"cannot write {os.fspath(path)}: {error.strerror or error}"
        raise ShapewrightError("E_FILE", message) from None
