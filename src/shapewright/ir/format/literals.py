"""How scalars are read and written."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from shapewright.ir.arrays import Array, from_bfloat16
from shapewright.ir.nodes import DType, Scalar

_INTEGER = re.compile(r"(-?)0*([0-9]+)")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"-?(?:[0-9]++\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|-?inf|nan")
_ENOUGH_DIGITS = 25
"""An integer with more digits fits no dtype either, and Python refuses to read a very long one."""


def read_literal(text: str) -> Scalar | None:
    """The value of a word, before it is fitted to a dtype, or None if it is not a literal."""
    if integer := _INTEGER.fullmatch(text):
        return int(integer[1] + integer[2][:_ENOUGH_DIGITS])
    if _FLOAT.fullmatch(text):
        return float(text)
    if _HEXADECIMAL.fullmatch(text):
        return min(int(text, 16), 10**_ENOUGH_DIGITS)
    return {"true": True, "false": False}.get(text)


def literal_dtype(value: Scalar) -> DType:
    """The dtype of a bare literal."""
    return {bool: DType.BOOL, int: DType.I32, float: DType.F32}[type(value)]


def format_literal(value: Scalar, dtype: DType) -> str:
    """The shortest literal that reads back as `value`."""
    if dtype is DType.BOOL:
        return "true" if value else "false"
    if dtype is DType.F32:
        short = float(str(np.float32(value)))
        # A literal is rounded twice, which can land the shortest f32 digits on a neighbour.
        return repr(short if np.float32(short) == np.float32(value) else float(value))
    return repr(float(value)) if dtype.is_float else str(int(value))


def format_elements(array: Array, dtype: DType) -> Iterator[str]:
    """A literal for each element, in row-major order."""
    if dtype is DType.BF16:
        array, dtype = from_bfloat16(array), DType.F32
    return (format_literal(element, dtype) for element in array.ravel().tolist())
