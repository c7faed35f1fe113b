"""The user's disk cache of compiled images. It only ever saves time: any fault means a rebuild."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from shapewright.diagnostics.writing import partial_file
from shapewright.runtime.elf import ObjectFile
from shapewright.runtime.host import host_identity
from shapewright.runtime.image import Image, Step

Entry = TypeVar("Entry")

MAX_CACHE_BYTES = 256 * 2**20
_SUFFIX = ".image"
_SEARCHED_IMAGES = 16
_ROUTINE_NAME = re.compile(rb"kernel_[0-9a-f]{32}")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached_image(key: str, build: Callable[[], Entry]) -> Entry:
    """What is stored under `key` for this machine and this compiler, built if there is nothing.

    It is an `Image`, or other plain data that a warm start needs.
    """
    image: Entry | None = read_entry(key)
    if image is None:
        image = build()
        write_entry(key, image)
    return image


def read_entry(key: str) -> Any:
    """What is stored under `key`, or None."""
    folder = _private_folder()
    return folder and _read(folder / f"{_digest(key)}{_SUFFIX}")


def write_entry(key: str, entry: object) -> None:
    if folder := _private_folder():
        with contextlib.suppress(OSError):
            _write(folder / f"{_digest(key)}{_SUFFIX}", entry)
            _evict(folder)


class CachedRoutine(NamedTuple):
    step: Step  # any that calls it
    code: bytes  # the object file that defines it


class CachedRoutines:
    """Finds routines in the images that were used last, so that an edited network reuses the rest.

    Routines lie only in images, so a kernel takes no file and no room of its own.
    """

    def __init__(self) -> None:
        self._found: dict[str, CachedRoutine] = {}
        self._homes: dict[str, Path] = {}
        folder = _private_folder()
        with contextlib.suppress(OSError):  # Another process may be evicting.
            for path, _ in _latest_first(folder)[:_SEARCHED_IMAGES] if folder else ():
                names = _ROUTINE_NAME.findall(path.read_bytes())
                self._homes = dict.fromkeys(map(bytes.decode, names), path) | self._homes

    def find(self, name: str) -> CachedRoutine | None:
        if name not in self._found and (path := self._homes.get(name)):
            self._homes = {each: home for each, home in self._homes.items() if home != path}
            if isinstance(image := _read(path), Image):
                objects = {n: code for code in image.code for n, _ in ObjectFile(code).exports()}
                for step in image.prepare + image.run:
                    self._found[step.routine] = CachedRoutine(step, objects[step.routine])
        return self._found.get(name)


def routine_name(key: str) -> str:
    """The name of the routine that `key` describes in full, for this machine and this compiler."""
    return f"kernel_{_digest(key)[:32]}"


def _digest(key: str) -> str:
    return hashlib.sha256(f"{_source_digest()} {host_identity()} {key}".encode()).hexdigest()


def _private_folder() -> Path | None:
    """The cache's folder, unless caching is off or another user could plant code there."""
    setting = os.environ.get("SHAPEWRIGHT_CACHE")
    if setting == "off":
        return None
    try:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(setting or caches / "shapewright") / "images"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    return folder if _is_private(status) else None


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):
        return True  # On Windows, a home folder's access list keeps others out.
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


@functools.cache
def _source_digest() -> str:
    """Identifies this copy of the package, so that editing it also retires old entries."""
    return hashlib.sha256(repr(sorted(_stamps(Path(__file__).parent.parent))).encode()).hexdigest()


def _stamps(folder: str | Path) -> Iterator[tuple[str, int, int]]:
    """Every start pays for this walk, and pathlib's takes several times as long."""
    for entry in list(os.scandir(folder)):
        if entry.name.endswith((".py", ".ll")):
            yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _stamps(entry.path)


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            # Whoever can write to a folder further up could have swapped ours since it was checked.
            data = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction goes by last use.
    # An entry holds machine code, so unpickling it trusts the private folder no further.
    return pickle.loads(payload)


def _write(path: Path, image: object) -> None:
    payload = pickle.dumps(image)
    with partial_file(path, permissions=0o600) as file:
        file.write(_checksum(path, payload) + payload)


def _latest_first(folder: Path) -> list[tuple[Path, os.stat_result]]:
    entries = [(path, path.stat()) for path in folder.glob(f"*{_SUFFIX}")]
    return sorted(entries, key=lambda entry: -entry[1].st_mtime_ns)


def _evict(folder: Path) -> None:
    kept_bytes = 0
    for path, status in _latest_first(folder):
        if status.st_size <= MAX_CACHE_BYTES:  # One that can never stay pushes out no other.
            kept_bytes += status.st_size
        if max(kept_bytes, status.st_size) > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
