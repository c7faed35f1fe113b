"""The bytes of a model and of its external data, which its weights are views of."""

from __future__ import annotations

import hashlib
import mmap
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeAlias

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.files import is_file
from shapewright.ir.arrays import Array
from shapewright.weights.files import MIN_MAPPED_BYTES, mapped, release
from shapewright.weights.locations import Folder, Location, Repository, locate

Source: TypeAlias = Location | bytes

MAX_BYTES = 2**31 - 1
"""Protobuf's own limit. A larger model keeps its weights in external data."""

OWN_BYTES = "\0model"
"""As a location of external data, it stands for the model's own file."""

_LEAST_VIEWED_BYTES = 1024
_SEARCHED_BYTES = 256


class Files:
    """The model is copied, since exporters overwrite it under a live session."""

    data: bytes | mmap.mmap

    def __init__(self, source: Source) -> None:
        self._home: tuple[Folder | Repository, Path] | None = None
        self._mapped: dict[str, mmap.mmap] = {}
        self.stamps: dict[str, tuple[int, ...]] = {}
        """For each file of external data that has been mapped, what changes when it does."""
        self._searched = 0
        if isinstance(source, bytes | bytearray | memoryview):
            self.name, self.data = "<bytes>", bytes(source)
        elif isinstance(source, str | os.PathLike):
            self.name, self.data = os.fspath(source), self._read(source)
        else:
            message = f"an ONNX model is a path or bytes, not a {type(source).__name__}"
            raise ShapewrightError("E_ARGUMENT", message, fix="use its SerializeToString()")
        self.digest = hashlib.sha256(self.data).hexdigest()
        self.release()

    def release(self) -> None:
        """Let a large model's bytes leave memory until they are next read."""
        release(np.frombuffer(self.data, np.uint8))

    def mapped(self, location: str) -> mmap.mmap:
        """A file of external data."""
        if location not in self._mapped:
            path = self._find(location)
            try:
                with path.open("rb") as file:
                    status = os.fstat(file.fileno())
                    self._mapped[location] = mapped(file)
            except (OSError, ValueError) as error:
                raise ShapewrightError("E_FILE", f"cannot read {path}: {error}") from None
            times = status.st_mtime_ns, status.st_ctime_ns  # Archives may fix the first.
            self.stamps[location] = status.st_ino, status.st_size, *times
        return self._mapped[location]

    def offset_of(self, content: bytes) -> int | None:
        """The parser does not tell where it found a tensor, but any equal bytes will do."""
        if len(content) < _LEAST_VIEWED_BYTES:
            return None
        start = self.data.find(content[:_SEARCHED_BYTES], self._searched)
        if start < 0 or self.data[start : start + len(content)] != content:
            start = self.data.find(content, 0)
        if start < 0:
            return None
        self._searched = start + len(content)  # Tensors are mostly read in the file's order.
        return start

    def view_of(self, array: Array) -> Array:
        """A view of the model's bytes that equals `array`, or else `array`."""
        start = self.offset_of(array.tobytes()) if array.dtype.kind in "biuf" else None
        return (
            array if start is None else self.array_at((OWN_BYTES, start, array.dtype, array.shape))
        )

    def place_of(self, array: Array) -> object | None:
        """What `array_at` takes, if `array` is a dense view of one of the files."""
        if array.flags.c_contiguous:
            for location in OWN_BYTES, *self._mapped:
                content = self.content(location)
                start = array.ctypes.data - np.frombuffer(content, np.uint8).ctypes.data
                if 0 <= start <= len(content) - array.nbytes:
                    return location, start, array.dtype, array.shape
        return None

    def array_at(self, place: Any) -> Array:
        location, start, dtype, shape = place
        return np.ndarray(shape, dtype, self.content(location), start)

    def content(self, location: str) -> bytes | mmap.mmap:
        return self.data if location == OWN_BYTES else self.mapped(location)

    def _read(self, source: Location) -> bytes | mmap.mmap:
        folder, name = locate(source)
        path = folder.find(name) if name else None
        if path is None:
            problem = "there is no such file" if name else "it names no file"
            raise ShapewrightError("E_FILE", f"cannot read {source}: {problem}")
        self._home = (
            Folder(path.parent.absolute()) if isinstance(folder, Folder) else folder,
            path.absolute(),
        )
        try:
            if path.stat().st_size > MAX_BYTES:
                message = f"{source} is over 2 GiB, which no ONNX file can be"
                raise ShapewrightError("E_RESOURCE", message, fix="save it with external data")
            return _copy_of(path)
        except OSError as error:
            raise ShapewrightError("E_FILE", f"cannot read {source}: {error.strerror}") from None

    def _find(self, location: str) -> Path:
        if self._home is None:
            message = f"the model keeps data in {location!r:.80}, but was given as bytes"
            raise ShapewrightError("E_FILE", message, fix="give the model's path")
        folder, model = self._home
        spellings = PurePosixPath(location), PureWindowsPath(location)
        if not any(each.anchor or ".." in each.parts for each in spellings):
            path = folder.find(location)
            if path is None or not is_file(path):
                raise ShapewrightError(
                    "E_FILE", f"the model's data file {location!r:.80} is missing"
                )
            # In the Hub's cache both are links, into one folder of contents.
            target = path.resolve()
            if (
                target.is_relative_to(model.parent.resolve())
                or target.parent == model.resolve().parent
            ):
                return target
        message = f"the model's data in {location!r:.80} lies outside its folder"
        raise ShapewrightError("E_FILE", message, fix="put the data beside the model")


def _copy_of(path: Path) -> bytes | mmap.mmap:
    """A large one is a nameless file, whose pages can go once the weights are packed."""
    if path.stat().st_size >= MIN_MAPPED_BYTES:
        with suppress(OSError), path.open("rb") as file, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            return mapped(copy)
    return path.read_bytes()  # It is small, or the temporary folder has no room.
