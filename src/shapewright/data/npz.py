"""Opens a `.npz` file so that its large arrays stay on disk."""

from __future__ import annotations

import math
import shutil
import struct
import tempfile
import threading
import weakref
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from shapewright.data import streams
from shapewright.data.streams import Rows, Stream
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.weights.files import ARCHIVE_ERRORS

# A member's own header in a zip file ends with the lengths of two fields, which its data follows.
_LOCAL_HEADER = struct.Struct("<26xHH")


def open_arrays(path: Path) -> dict[str, Rows]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                entry.filename.removesuffix(".npy"): _opened(path, archive, entry)
                for entry in archive.infolist()
            }
    except (OSError, *ARCHIVE_ERRORS) as error:
        fix = "write it with numpy.savez"
        if "allow_pickle" in str(error):  # pandas gives words and mixed columns as objects.
            fix = "convert each array before saving it, with astype(str) or astype(float)"
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error}", fix=fix) from None


def _opened(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Rows:
    with archive.open(entry) as member:
        if entry.file_size > streams.MAX_HELD_BYTES and np.lib.format.read_magic(member) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(member)
            is_whole = member.tell() + math.prod(shape) * dtype.itemsize == entry.file_size
            if is_whole and not is_fortran and len(shape) > 1 and dtype.kind in "biuf":
                rows = _RowFile(*_unpacked(path, entry, member), shape[1:], dtype)
                return Stream(shape, dtype, rows.read)
        member.seek(0)
        return np.lib.format.read_array(member)


def _unpacked(path: Path, entry: zipfile.ZipInfo, member: IO[bytes]) -> tuple[IO[bytes], int]:
    """A file that holds the rest of the member as it is, and where that starts."""
    if entry.compress_type != zipfile.ZIP_STORED:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        shutil.copyfileobj(member, copy)
        return copy, 0
    start = member.tell()
    while member.read(1 << 20):  # At the end, its checksum is tested.
        pass
    file = path.open("rb")
    file.seek(entry.header_offset)
    skipped = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
    return file, file.tell() + skipped + start


class _RowFile:
    """Rows are read and not mapped, since mapped pages would count as the process's memory."""

    def __init__(
        self, file: IO[bytes], start: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._file, self._start, self._shape, self._dtype = file, start, shape, dtype
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    def read(self, rows: Array) -> Array:
        size, parts = math.prod(self._shape) * self._dtype.itemsize, []
        with self._lock:
            for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
                self._file.seek(self._start + int(run[0]) * size)
                parts.append(self._file.read(len(run) * size))
        if len(data := bytearray().join(parts)) != len(rows) * size:
            raise ShapewrightError("E_FILE", f"{self._file.name} has changed since it was opened")
        return np.frombuffer(data, self._dtype).reshape(len(rows), *self._shape)
