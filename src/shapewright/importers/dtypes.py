"""NumPy's dtypes, and the IR's dtypes that carry them."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.nodes import DType

Dtype: TypeAlias = np.dtype[Any]

_STORED = {each: dtype for dtype, each in NUMPY_DTYPES.items() if dtype is not DType.BF16}


def integer_range(dtype: Dtype) -> range | None:
    """The values of an integer dtype, such as uint8 or ml_dtypes' int4."""
    if not (found := re.fullmatch(r"(u?)int(\d+)", dtype.name)):
        return None
    count = 1 << int(found[2])
    return range(count) if found[1] else range(-count // 2, count // 2)


def carrier(dtype: Dtype) -> DType:
    """The dtype to compute in. It holds every value, but for uint64, of which it has the bits."""
    if dtype.kind == "b":
        return DType.BOOL
    if values := integer_range(dtype):
        return DType.I32 if values.stop <= 2**31 else DType.I64
    if "float" not in dtype.name:
        name = "text" if dtype.kind in "OSU" else dtype.name
        raise ShapewrightError("E_UNSUPPORTED", f"tensors of {name} are not supported")
    return DType.F64 if dtype.itemsize == 8 else DType.F32


def port_dtype(dtype: Dtype) -> DType:
    """The dtype in which machine code takes and gives arrays of `dtype`."""
    return _STORED.get(dtype) or carrier(dtype)
