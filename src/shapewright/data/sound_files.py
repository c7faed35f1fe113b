"""Decodes a sound file to its end, which libsndfile does only if the header gives the length."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.diagnostics.files import expanded
from shapewright.ir.arrays import Array

_SAMPLES_AT_ONCE, _MP3_FRAME_SAMPLES = 2**20, 1152
# An Ogg page that ends a stream, and one that begins a stream.
_LAST_PAGE, _FIRST_PAGE = re.compile(rb"OggS\0[\4\5]"), b"OggS\0\2"
_EMPTY_WAV = re.compile(rb"(RIFF.{4}WAVE.{0,8192}?data)\0{4}(?!LIST|id3 )", re.DOTALL)
_FRAME_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
# The first frame of an MP3 may count the frames, after its header and side information.
_FRAME_COUNT = re.compile(rb"\xff.{12,37}?(?:Xing|Info)", re.DOTALL)
_ID3_HEADER_BYTES, _ID3V1_BYTES = 10, 128
# An MP3's longest frames are at most this many times as long as its shortest.
_BIT_RATE_RANGE = 20


class Recording(NamedTuple):
    """`samples` are float32, and the mean of the channels."""

    samples: Array
    rate: int


def recordings_in(path: str | os.PathLike[str]) -> list[Recording]:
    """One, unless several MP3 or Ogg files were joined. Each has its own rate."""
    soundfile = import_extra("soundfile", "audio", f"reading {Path(path).name} as sound")
    try:
        data = expanded(path).read_bytes()  # The decoder seeks, which a pipe cannot.
        return [x for link in _links(_without_tags(data)) for x in _recordings(soundfile, link)]
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error.strerror}") from None
    except soundfile.SoundFileError as error:
        raise ShapewrightError(
            "E_FILE",
            f"cannot read {path} as sound: {getattr(error, 'error_string', error)}",
            fix="give WAV, FLAC, MP3 or Ogg; ffmpeg converts other formats",
        ) from None


def _without_tags(data: bytes) -> bytes:
    """Some programs pad an ID3 tag with zeros that its length leaves out."""
    data = data[_ID3V1_BYTES:] if data.startswith(b"TAG") else data
    if not data.startswith(b"ID3"):
        return data
    digits = reversed(data[_ID3_HEADER_BYTES - 4 : _ID3_HEADER_BYTES])
    length = sum(digit << 7 * place for place, digit in enumerate(digits))
    return _without_tags(data[_ID3_HEADER_BYTES + length :].lstrip(b"\0"))


def _links(data: bytes) -> Iterator[bytes]:
    start = 0
    while data.startswith(_FIRST_PAGE) and (last := _LAST_PAGE.search(data, start)):
        if (end := data.find(_FIRST_PAGE, last.end())) < 0:
            break
        yield data[start:end]
        start = end
    yield data[start:]


def _recordings(soundfile: Any, data: bytes) -> Iterator[Recording]:
    if not data.startswith(b"\xff"):
        recording = _decoded(soundfile, io.BytesIO(data))
        if not len(recording.samples) and (header := _EMPTY_WAV.match(data)):
            # A recorder writes the length last, and may never get to.
            data = header[1] + b"\xff" * 4 + data[header.end() :]
            recording = _decoded(soundfile, io.BytesIO(data))
        yield recording
        return
    while True:  # MP3s are joined end to end, and the decoder stops where the first does.
        stream = io.BytesIO(data) if _FRAME_COUNT.match(data) else _Overstated(data)
        yield _decoded(soundfile, stream)
        data = _without_tags(data[stream.tell() :])
        if not (stream.tell() and _FRAME_SYNC.match(data)):
            return


class _Overstated(io.BytesIO):
    """An MP3 that seems so long that a guess from its first frame cannot cut it short."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._stated = len(data) * _BIT_RATE_RANGE

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_END and not offset:
            return super().seek(self._stated)
        return super().seek(offset, whence)


def _decoded(soundfile: Any, stream: io.BytesIO) -> Recording:
    class Sequential(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """Or else each read ends in a seek, after which an MP3's next frames are spoilt."""
            return False

    is_overstated = isinstance(stream, _Overstated)
    count = _MP3_FRAME_SAMPLES if is_overstated else _SAMPLES_AT_ONCE
    with Sequential(stream) as file:
        parts = [np.empty(0, np.float32)]
        try:
            while len(block := file.read(count, "float32", always_2d=True)):
                parts.append(block.mean(1))
        except soundfile.SoundFileError:
            # The decoder forgives half a frame only at the end that it was told of.
            if not is_overstated or stream.read(1):
                raise
        return Recording(np.concatenate(parts), file.samplerate)
