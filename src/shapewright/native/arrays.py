"""Callers' arrays, made fit for machine code or refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import NUMPY_DTYPES, Array, checked_array
from shapewright.ir.nodes import DType
from shapewright.runtime.image import Port


def dtype_of(port: Port) -> np.dtype[Any]:
    return NUMPY_DTYPES[DType(port.dtype)]


def as_input(given: Any, dtype: DType, name: str) -> Array:
    """A dense array of `dtype`, which is `given` itself where possible. It need not be aligned."""
    if not isinstance(given, np.ndarray) and hasattr(given, "__dlpack__"):
        try:
            given = np.from_dlpack(given)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ShapewrightError(
                "E_RUNTIME",
                f"input {name} cannot be read as an array: {error}",
                fix="pass a tensor that is on the CPU and needs no gradient: .detach().cpu()",
            ) from None
    if isinstance(given, np.ndarray) and not given.dtype.isnative:
        given = given.astype(given.dtype.newbyteorder("="))
    return np.asarray(checked_array(given, dtype, f"input {name}"), order="C")


def check_output(given: Any, port: Port) -> Array:
    """`given`, if the port's result can be written to it."""
    wanted = f"a {dtype_of(port).name} array of shape {list(port.shape)}"
    if not isinstance(given, np.ndarray):
        problem = f"not {type(given).__name__}"
    elif given.shape != port.shape or given.dtype != dtype_of(port):
        problem = f"not {given.dtype.name} of shape {list(given.shape)}"
    elif not given.flags.writeable:
        problem = "but it is read-only"
    else:
        return given
    raise ShapewrightError("E_RUNTIME", f"out must be {wanted} to take {port.name}, {problem}")


def can_write_directly(output: Array, others: Sequence[Array]) -> bool:
    """Kernels assume that what they write is dense and overlaps nothing else."""
    return output.flags.c_contiguous and not any(np.may_share_memory(output, o) for o in others)
