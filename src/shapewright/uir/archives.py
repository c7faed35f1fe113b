"""Files of named arrays, for an extended program's inputs, weights and outputs."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.weights.files import ARCHIVE_ERRORS, read_npz


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of a `.npz` or `.safetensors` file. Neither can hold code."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        if path.suffix == ".safetensors":
            return dict(load_file(path))
        return read_npz(path)
    # For a dtype that NumPy lacks, safetensors raises a TypeError or an AttributeError.
    except (OSError, TypeError, AttributeError, SafetensorError, *ARCHIVE_ERRORS) as error:
        raise ShapewrightError(
            "E_FILE", f"cannot read {path}: {error}", fix="give a .npz or .safetensors file"
        ) from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a `.npz` file. Unlike `numpy.savez`, this takes any names."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot write {path}: {error.strerror}") from None
