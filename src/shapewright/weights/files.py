"""Reads checkpoints into NumPy arrays. No format that is read here can run code.

NumPy has no bfloat16, so such a tensor is an array of uint16 that holds its bits, as in the IR.
The public functions take and give that form, so the type of `ml_dtypes` would only add a second.
"""

from __future__ import annotations

import json
import mmap
import os
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.diagnostics.resources import require_address_space
from shapewright.ir.arrays import NUMPY_DTYPES, Array, from_bfloat16, materialised
from shapewright.ir.nodes import DType
from shapewright.weights.locations import weight_files

BFLOAT16 = NUMPY_DTYPES[DType.BF16]

# Where a saved model's metadata holds the JSON of its plan.
PLAN_KEY = "shapewright.plan"

# A smaller file is read whole, so that its owner is free to overwrite it.
MIN_MAPPED_BYTES = 16 << 20

STORED_DTYPES = {
    "BOOL": "?",
    "U8": "u1",
    **{f"I{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    "BF16": "<u2",
}
# zipfile raises a RuntimeError for a password, and for a compression that it lacks.
ARCHIVE_ERRORS = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)

_WRAPPERS = ("state_dict", "model_state_dict", "model")
# PyTorch cannot list the globals in its format from before 1.6.
_USUAL_GLOBALS = (
    "argparse.Namespace",
    "collections.defaultdict",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
)
_SAVE_ALONE = "save the weights alone: torch.save(model.state_dict(), path)"
_FORMATS = "give a .safetensors, .npz or .pt file, a folder that holds one, or hf://owner/repo"


def read_checkpoint(weights: Any) -> dict[str, Array]:
    """The tensors, by their stored names, of a path, `hf://owner/repo` or a mapping of arrays.

    Large files are mapped, not read. The arrays of a mapping are copied.
    """
    if isinstance(weights, Mapping):
        return {str(name): _as_array(name, value).copy() for name, value in weights.items()}
    if not isinstance(weights, str | os.PathLike):
        raise ShapewrightError(
            "E_ARGUMENT",
            "weights must be a mapping of arrays, a path or hf://owner/repo, "
            f"not {type(weights).__name__}",
            fix="pass its state_dict()" if hasattr(weights, "state_dict") else None,
        )
    tensors: dict[str, Array] = {}
    for path in weight_files(weights):
        shard = _read_file(path)
        if repeated := sorted(shard.keys() & tensors.keys()):
            raise ShapewrightError("E_FILE", f"two shards of {weights} hold {repeated[0]}")
        tensors |= shard
    return tensors


def read_metadata(path: Path) -> dict[str, str]:
    """The texts in the header of a sound safetensors file."""
    from safetensors import SafetensorError, safe_open

    try:
        require_address_space(path.stat().st_size, f"mapping {path}", is_file=True)
        with safe_open(path, "numpy") as file:
            return dict(file.metadata() or {})
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error}") from None
    except SafetensorError as error:
        raise damaged(path, error) from None


def read_npz(path: Path) -> dict[str, Array]:
    """The arrays of an archive. Raises `OSError`, or one of `ARCHIVE_ERRORS`."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = dict(archive)
    for name, member in arrays.items():
        if not isinstance(member, np.ndarray):  # NumPy gives the bytes of what it cannot read.
            raise ValueError(f"{name} is not an array")
    return arrays


def widen(array: Array) -> Array:
    """A floating-point array, or the bits of a bfloat16 one, as dense float32."""
    if array.dtype == BFLOAT16:
        return from_bfloat16(array)
    return np.asarray(array, np.float32, order="C")


class _Mapping(mmap.mmap):
    """A file that is mapped read-only, so that its pages can be dropped at any time."""


def mapped(file: IO[bytes]) -> mmap.mmap:
    """The whole file, read-only. `release` works on arrays that lie in it."""
    return _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)


def release(array: Array) -> None:
    """If `array` lies in a mapped checkpoint, give back its memory until it is next read."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Mapping) and hasattr(mmap, "MADV_DONTNEED") and array.size:
        start = array.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
        slack = start % mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start - slack, array.nbytes + slack)


def paged_out(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays in a nameless temporary file, if they are large, so that `release` frees them."""
    if _is_to_be_mapped(sum(array.nbytes for array in arrays.values())):
        with suppress(OSError), tempfile.TemporaryFile() as file:  # A full disk only costs memory.
            starts = {}
            for key, array in arrays.items():
                starts[key] = file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
                file.write(np.ascontiguousarray(array).data)
            file.flush()
            data = np.frombuffer(mapped(file), np.uint8)
            return {k: np.ndarray(x.shape, x.dtype, data, starts[k]) for k, x in arrays.items()}
    return dict(arrays)


def _read_file(path: Path) -> dict[str, Array]:
    """Goes by the contents, because files are named `.bin`, `.ckpt` and much else."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
        require_address_space(path.stat().st_size, f"reading {path}", is_file=True)
        if start[8:9] == b"{":
            return _read_safetensors(path)
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                is_numpy = all(name.endswith(".npy") for name in archive.namelist())
            return read_npz(path) if is_numpy else _read_torch(path, is_zip=True)
        if start.startswith(b"\x80"):
            return _read_torch(path, is_zip=False)
    except ShapewrightError:
        raise
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error.strerror or error}") from None
    except ARCHIVE_ERRORS as error:
        raise damaged(path, error) from None
    if start.startswith(b"GGUF"):
        fix = "name it *.gguf, and give it to shapewright.load, or to a command as NET"
        raise ShapewrightError("E_FILE", f"{path} is GGUF, which brings its own network", fix=fix)
    raise wrong_kind(path, start, "a checkpoint", _FORMATS)


def wrong_kind(path: Path, start: bytes, wanted: str, fix: str | None = None) -> ShapewrightError:
    """The error for a file that begins with `start`."""
    if start.startswith(b"version https://git-lfs"):
        message = f"{path} is a Git LFS pointer, not the weights"
        return ShapewrightError("E_FILE", message, fix="run git lfs pull")
    problem = f"is not {wanted}" if start else "is empty"
    return ShapewrightError("E_FILE", f"{path} {problem}", fix=fix)


def file_bytes(path: Path) -> Array:
    """A large file is mapped, so that `release` can give its memory back."""
    with path.open("rb") as file:
        if not _is_to_be_mapped(path.stat().st_size):
            return np.fromfile(file, np.uint8)
        return np.frombuffer(mapped(file), np.uint8)


def _is_to_be_mapped(size: int) -> bool:
    # On Windows, nobody could replace the file for as long as it was mapped.
    return sys.platform != "win32" and size >= MIN_MAPPED_BYTES


def _read_safetensors(path: Path) -> dict[str, Array]:
    read_metadata(path)  # The library validates, but its arrays are copies and lack bfloat16.
    data = file_bytes(path)
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in STORED_DTYPES:
            raise ShapewrightError(
                "E_WEIGHTS",
                f"{name} in {path} is {entry['dtype']}, which cannot be loaded",
                fix="use a float32, float16 or bfloat16 checkpoint",
            )
        stored = data[start:][slice(*entry["data_offsets"])]
        tensors[name] = stored.view(STORED_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return tensors


def _read_torch(path: Path, *, is_zip: bool) -> dict[str, Array]:
    torch = import_extra("torch", "torch", f"reading {path.name}")
    mapped = is_zip and _is_to_be_mapped(path.stat().st_size)
    try:
        list_globals = torch.serialization.get_unsafe_globals_in_checkpoint
        foreign = list_globals(path) if is_zip else _USUAL_GLOBALS
        stand_ins = [(_stand_in(name), name) for name in foreign]
        # A file object keeps torch from choosing a reader by the suffix.
        with path.open("rb") as file, torch.serialization.safe_globals(stand_ins):
            saved = torch.load(path if mapped else file, "cpu", weights_only=True, mmap=mapped)
    except Exception:  # Unpickling raises nearly anything.
        problem = "is damaged, or holds more than tensors and so could run code"
        raise ShapewrightError("E_FILE", f"{path} {problem}", fix=_SAVE_ALONE) from None
    if isinstance(saved, Mapping):
        saved = next((saved[k] for k in _WRAPPERS if isinstance(saved.get(k), Mapping)), saved)
    for value in saved.values() if isinstance(saved, Mapping) else [saved]:
        if isinstance(value, _Skipped):
            problem = f"holds a {type(value).__name__} in place of tensors, which could run code"
            raise ShapewrightError("E_FILE", f"{path} {problem}", fix=_SAVE_ALONE)
    if not isinstance(saved, Mapping):
        raise ShapewrightError("E_FILE", f"{path} holds a {type(saved).__name__}, not a state dict")
    return {str(name): _as_array(name, value) for name, value in saved.items()}


class _Skipped:
    """Unpickled in place of what is saved beside the weights, such as a score or the options."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _stand_in(name: str) -> Callable[..., object]:
    """What the pickle gets when it asks for `name`, which is neither imported nor called."""
    if name == "collections.defaultdict":  # The loader adds items only to a real dict.
        return lambda *_: {}
    return type(name, (_Skipped,), {})


def _as_array(name: object, value: Any) -> Array:
    try:
        if hasattr(value, "detach"):
            import torch  # Already loaded, since this is its tensor.

            value = materialised(value.detach().cpu())
            value = (value.view(torch.uint16) if value.dtype is torch.bfloat16 else value).numpy()
        array = np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ShapewrightError("E_WEIGHTS", f"{name} is not an array: {error}") from None
    if array.dtype.name == "bfloat16":  # From ml_dtypes, which JAX uses.
        return array.view(BFLOAT16)
    if array.dtype.kind not in "biuf":
        message = f"{name} is not an array of real numbers, but a {type(value).__name__}"
        raise ShapewrightError("E_WEIGHTS", message)
    return array


def damaged(path: Path, error: Exception) -> ShapewrightError:
    message = f"{path} is truncated or damaged: {error}"
    return ShapewrightError("E_FILE", message, fix="download or save it again")
