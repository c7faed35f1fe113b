"""Locks on files and folders. None outlives its process, however that ends."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_LEFTOVER = re.compile(r"(\.[0-9a-f]{12}\.partial)(\.lock)?")


def remove_abandoned(folder: Path) -> None:
    """Remove the partial files whose writers are gone. What cannot be removed does no harm."""
    with contextlib.suppress(OSError):
        for match in filter(None, map(_LEFTOVER.fullmatch, os.listdir(folder))):  # noqa: PTH208
            with contextlib.suppress(OSError):
                _remove_unless_locked(folder / match[1])


def _new_path(folder: Path) -> Path:
    return folder / f".{os.urandom(6).hex()}.partial"


def _create(path: Path, permissions: int) -> BinaryIO:
    return open(path, "xb", opener=functools.partial(os.open, mode=permissions))


if sys.platform == "win32":
    # An open file can be neither removed nor renamed, so the lock is a second file, held open.

    @contextlib.contextmanager
    def locked_new_file(folder: Path, permissions: int) -> Iterator[BinaryIO]:
        """A new partial file, which is locked for the whole block, even once it is closed."""
        path = _new_path(folder)
        try:
            with Path(f"{path}.lock").open("xb"):
                yield _create(path, permissions)
        finally:
            with contextlib.suppress(OSError):
                _remove_unless_locked(path)

    def _remove_unless_locked(path: Path) -> None:
        Path(f"{path}.lock").unlink(missing_ok=True)
        path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked_folder(folder: Path) -> Iterator[None]:
        """Hold a folder's lock, or raise `BlockingIOError` if another process has it."""
        path = folder / ".shapewright.lock"
        try:
            path.unlink(missing_ok=True)
            lock = path.open("xb")
        except OSError:
            if path.exists():
                raise BlockingIOError from None
            raise
        try:
            with lock:
                yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()

else:
    import fcntl

    @contextlib.contextmanager
    def locked_new_file(folder: Path, permissions: int) -> Iterator[BinaryIO]:
        """A new partial file, which is locked for the whole block, even once it is closed."""
        while True:
            path = _new_path(folder)
            # The second descriptor keeps the lock from the file's closing until its renaming.
            with _create(path, permissions) as file, os.fdopen(os.dup(file.fileno())) as lock:
                # Where a file system has no locks, nobody can take one to remove the file either.
                with contextlib.suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if path.exists():  # Until it was locked, it looked abandoned.
                    yield file
                    return

    def _remove_unless_locked(path: Path) -> None:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()

    @contextlib.contextmanager
    def locked_folder(folder: Path) -> Iterator[None]:
        """Hold a folder's lock, or raise `BlockingIOError` if another process has it."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                pass  # Some network file systems have no locks.
            yield
        finally:
            os.close(descriptor)
