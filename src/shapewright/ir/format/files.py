"""Reads a program's text, and the files that its buffers name."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

import numpy as np

from shapewright.diagnostics import ShapewrightError, Source, decode_source
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.limits import Limits
from shapewright.ir.nodes import DType

_SEGMENT = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_RELATIVE_PATH = re.compile(rf"{_SEGMENT}(?:/{_SEGMENT})*")
_DIGEST = re.compile(r"[0-9a-f]{64}")


def read_program(path: Path, limits: Limits) -> Source:
    """A file's text, which the format requires to be UTF-8 throughout."""
    if "\0" in str(path):
        message = f"cannot read {str(path)!r}: a name cannot hold a null character"
        raise ShapewrightError("E_FILE", message)
    try:
        with path.open("rb") as file:
            data = file.read(limits.source_bytes + 1)
        limits.check("source_bytes", max(len(data), path.stat().st_size), "the text")
        return decode_source(data.decode(), str(path))
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ShapewrightError(
            "E_SYNTAX",
            f"{path} is not UTF-8",
            line=data.count(b"\n", 0, error.start) + 1,
            fix="save the file as UTF-8",
        ) from None


def read_buffer(folder: Path | None, url: str, digest: str, length: int, dtype: DType) -> Array:
    """The elements in a file that lies below `folder` once every link is followed."""
    if not _RELATIVE_PATH.fullmatch(url):
        raise ShapewrightError(
            "E_FILE",
            "url must be a plain path below the program's folder",
            fix="copy the file there: neither other folders nor the network are read",
        )
    if not _DIGEST.fullmatch(digest):
        raise ShapewrightError("E_SYNTAX", "sha256 must be 64 lowercase hexadecimal digits")
    if folder is None:
        message = "a program that was not read from a file has no folder for url to look in"
        raise ShapewrightError("E_FILE", message, fix="pass folder= to parse")
    data = _read_below(folder, url, length * dtype.itemsize)
    if (actual := hashlib.sha256(data).hexdigest()) != digest:
        raise ShapewrightError("E_FILE", f"the sha256 of {url} is {actual}, not the one given")
    if dtype is DType.BOOL and np.frombuffer(data, np.uint8).max() > 1:
        raise ShapewrightError("E_FILE", f"{url} holds a byte other than 0 and 1, so not a bool")
    return np.frombuffer(data, NUMPY_DTYPES[dtype].newbyteorder("<"))


def _read_below(folder: Path, url: str, size: int) -> bytes:
    try:
        path = (folder / url).resolve(strict=True)
        if not path.is_relative_to(folder.resolve()):
            fault = "a symbolic link leads out of the program's folder"
        elif not path.is_file():
            fault = "it is not a regular file"
        else:
            with path.open("rb") as file:
                data = file.read(size + 1)
            if len(data) == size:
                return data
            fault = f"it has {path.stat().st_size:,} bytes, and the buffer has {size:,}"
    except OSError as error:
        fault = error.strerror or str(error)
    except RuntimeError:
        fault = "its symbolic links form a loop"
    raise ShapewrightError("E_FILE", f"cannot read {url}: {fault}")
