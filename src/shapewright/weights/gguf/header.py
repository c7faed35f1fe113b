"""The metadata of a GGUF file and the places of its tensors, read with the `gguf` package."""

from __future__ import annotations

import functools
import math
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.diagnostics.resources import require_address_space
from shapewright.ir.arrays import Array
from shapewright.weights.files import damaged, file_bytes, wrong_kind
from shapewright.weights.locations import Location, locate, weight_files

Kind = TypeVar("Kind", int, float, str, bool)

_LENGTH = struct.Struct("<Q")
_LIST = struct.Struct("<IQ")  # the items' type and their number
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
_KINDS = {int: "an integer", float: "a number", str: "a text", bool: "true or false"}


class StoredTensor(NamedTuple):
    path: Path
    type: str
    shape: tuple[int, ...]
    start: int
    size: int

    def rows(self, data: Array | None = None) -> Array:
        """Its bytes, a row for each of its own. `data` are those of its file."""
        stored = (file_bytes(self.path) if data is None else data)[self.start :][: self.size]
        return stored.reshape(*self.shape[:-1], -1)


class _Texts(NamedTuple):
    """A list of strings, not yet decoded. A vocabulary is several times as large when it is."""

    data: bytes
    length: int


class Header(NamedTuple):
    path: Path
    fields: Mapping[str, Any]
    tensors: Mapping[str, StoredTensor]

    def get(self, key: str, kind: type[Kind]) -> Kind | None:
        value = self.fields.get(key)
        if value is None or type(value) is kind or (kind, type(value)) == (float, int):
            return value
        raise self.malformed(key, _KINDS[kind])

    def require(self, key: str, kind: type[Kind]) -> Kind:
        if (value := self.get(key, kind)) is None:
            raise self._missing(key)
        return value

    def texts(self, key: str) -> list[str]:
        if not isinstance(value := self.fields.get(key), _Texts):
            raise self._missing(key) if value is None else self.malformed(key, "a list of texts")
        return [str(value.data[a:b], errors="replace") for a, b in _spans(*value)]

    def numbers(self, key: str, count: int) -> list[Any]:
        if not (isinstance(value := self.fields.get(key), np.ndarray) and len(value) == count):
            raise self._missing(key) if value is None else self.malformed(key, f"{count} numbers")
        return list(value.tolist())

    def malformed(self, key: str, wanted: str) -> ShapewrightError:
        return ShapewrightError("E_SCHEMA", f"{key} in {self.path} must be {wanted}")

    def unsupported(self, fact: str, fix: str | None = None) -> ShapewrightError:
        return ShapewrightError("E_UNSUPPORTED", f"{self.path} {fact}", fix=fix)

    def _missing(self, key: str) -> ShapewrightError:
        return ShapewrightError("E_SCHEMA", f"{self.path} does not state {key}")


def read_header(location: Location) -> Header:
    """That of a model in several files is the first one's, with the tensors of all."""
    (path,) = weight_files(location)
    header = _header_of(path)
    if (count := header.get("split.count", int) or 1) == 1:
        return header
    named = _SHARD.fullmatch(path.name)
    if named is None or int(named[2]) != count:
        message = f"{path} is one of {count} files, but its name does not tell the others'"
        raise ShapewrightError("E_FILE", message, fix=f"end it in -00001-of-{count:05}.gguf")
    headers = []
    for name in (f"{named[1]}-{n + 1:05}-of-{named[2]}{named[3]}" for n in range(count)):
        if (shard := locate(location)[0].find(name)) is None:
            raise ShapewrightError("E_FILE", f"{name}, a part of {path}, is missing")
        headers.append(_header_of(shard))
    return headers[0]._replace(tensors={n: x for each in headers for n, x in each.tensors.items()})


def _header_of(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            start = file.read(64)
        if not start.startswith(b"GGUF"):
            raise wrong_kind(path, start, "a GGUF file")
        status = path.stat()
        require_address_space(status.st_size, f"mapping {path}", is_file=True)
        return _parsed(path, start[4:8], status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    except ShapewrightError:
        raise
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        raise damaged(path, error) from None


@functools.lru_cache(4)  # Loading asks for a file's header several times.
def _parsed(path: Path, version: bytes, *_identity: int) -> Header:
    gguf = import_extra("gguf", "gguf", f"reading {path.name}")
    if (number := int.from_bytes(version, "little")) not in (2, 3) and len(version) == 4:
        fact = f"has version {number} of GGUF" if number % 2**16 else "is big-endian"
        message = f"{path} {fact}, and only little-endian files of versions 2 and 3 are read"
        raise ShapewrightError("E_UNSUPPORTED", message)
    with np.errstate(over="ignore"):
        reader = _reader_class(gguf)(path)
    tensors = {}
    for each in reader.tensors:
        shape, kind = tuple(each.shape.tolist()[::-1]), each.tensor_type.name
        if not 0 < math.prod(shape) == each.n_elements or not shape:
            raise ValueError(f"{each.name} has the shape {list(shape)}")
        tensors[each.name] = StoredTensor(path, kind, shape, each.data_offset, each.n_bytes)
    fields = {
        key: field.parts[-1] if field.types[0] == gguf.GGUFValueType.ARRAY else field.contents()
        for key, field in reader.fields.items()
    }
    return Header(path, fields, tensors)


def _reader_class(gguf: Any) -> Any:
    types = gguf.GGUFValueType

    class Reader(gguf.GGUFReader):  # type: ignore[misc]
        """Takes a list whole. The library makes arrays for each item, for seconds on end."""

        def _get_field_parts(self, offset: int, raw_type: int) -> Any:
            if raw_type != types.ARRAY:
                return super()._get_field_parts(offset, raw_type)
            data = np.asarray(self.data)[offset:]
            number, count = _LIST.unpack_from(data.data)
            if (kind := types(number)) == types.STRING:
                spans = _spans(data[_LIST.size :].data, count)
                size = _LIST.size + max((end for _, end in spans), default=0)
                return (
                    size,
                    [_Texts(data[_LIST.size : size].tobytes(), count)],
                    [],
                    [types.ARRAY, kind],
                )
            items = np.frombuffer(data, self.gguf_scalar_to_np[kind], count, _LIST.size)
            return _LIST.size + items.nbytes, [items.copy()], [], [types.ARRAY, kind]

    return Reader


def _spans(data: bytes | memoryview, count: int) -> Iterator[tuple[int, int]]:
    """Where each string starts and ends. Each follows its length."""
    end = 0
    for _ in range(count):
        start = end + _LENGTH.size
        yield start, (end := start + _LENGTH.unpack_from(data, end)[0])
    if end > len(data):
        raise ValueError("a list of texts runs past the end")
