"""Reads the text files that users write, however their editor saved them."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

from shapewright.diagnostics.errors import ShapewrightError
from shapewright.diagnostics.spans import Source, Span

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = "[\udc80-\udcff]"
_CODE_THEN_COMMENT = r"""((?:[^#'"]|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")*+)#"""


def expanded(path: str | os.PathLike[str]) -> Path:
    """`path` with its `~` replaced. Path's own method raises for an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_file(path: str | os.PathLike[str]) -> bool:
    """Unlike `Path.is_file`, this takes a name that is too long, or in a forbidden folder."""
    return os.path.isfile(path)  # noqa: PTH113


def read_source(
    path: str | os.PathLike[str], *, code: str = "E_SYNTAX", max_bytes: int | None = None
) -> Source:
    """Read and decode a file. Raises `E_FILE`, `E_RESOURCE`, or `code` if it is not text."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(-1 if max_bytes is None else max_bytes + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise ShapewrightError("E_FILE", f"cannot read {os.fspath(path)}: {reason}") from None
    if max_bytes is not None and len(data) > max_bytes:
        raise ShapewrightError(
            "E_RESOURCE", f"{os.fspath(path)} is larger than {max_bytes:,} bytes"
        )
    return decode_source(data, os.fspath(path), code=code)


def decode_source(data: str | bytes, name: str, *, code: str = "E_SYNTAX") -> Source:
    """Text without its byte-order mark, and with every line ending made a line feed.

    Bytes are UTF-8, or UTF-16 or UTF-32 with a mark. Other bytes are read as Latin-1 inside a
    `#` comment, where they cannot change the meaning, and raise `code` anywhere else.
    """
    text = data if isinstance(data, str) else _decode(data, name, code)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if text.isascii() or not re.search(_UNDECODED, text):
        return Source(name, text)
    source = Source(name, re.sub(_UNDECODED, lambda match: chr(ord(match[0]) - 0xDC00), text))
    for number, line in enumerate(text.split("\n"), 1):
        if stray := re.search(_UNDECODED, line):
            commented = re.match(_CODE_THEN_COMMENT, line)
            if commented is None or commented.end() > stray.start():
                raise ShapewrightError(
                    code,
                    f"byte 0x{ord(stray[0]) - 0xDC00:02X} is not valid UTF-8",
                    span=Span(source, number, stray.start() + 1, number, stray.end() + 1),
                    fix="save the file as UTF-8",
                )
    return source


def marked_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file begins with its byte-order mark."""
    return next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None)


def _decode(data: bytes, name: str, code: str) -> str:
    if (encoding := marked_encoding(data)) is None:
        return data.decode("utf-8", "surrogateescape")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ShapewrightError(
            code,
            f"{name} begins like {encoding.upper()}, but byte {error.start} is not",
            fix="save the file as UTF-8",
        ) from None
