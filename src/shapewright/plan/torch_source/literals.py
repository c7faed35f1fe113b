"""Values and names as Python text. Nothing that a user wrote reaches the source any other way."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Container

from shapewright.ir.build.scalars import scalar_of
from shapewright.ir.composites.arithmetic import DTYPES
from shapewright.ir.nodes import DType

TORCH_DTYPES = {dtype: f"torch.{name}" for name, dtype in DTYPES.items()} | {
    DType.F64: "torch.float64",
    DType.I8: "torch.int8",
}

_OUR_NAMES = re.compile(r"self|torch|nn|F|step|cache|supplied|recomputed|(v|size)\d+")
_NEEDED_BUILTINS = ("getattr", "setattr", "range", "min", "max", "super")


def number(value: float, dtype: DType = DType.F64) -> str:
    """The shortest text that gives `value` once it is rounded to `dtype`."""
    if not isinstance(value, float):
        return repr(value)
    if not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "(-torch.inf)"
    if dtype is DType.F32:
        candidates = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        value = next((each for each in candidates if scalar_of(each, dtype) == value), value)
    return f"({value!r})" if value < 0 else repr(value)


def is_identifier(name: str) -> bool:
    """Whether `name` can follow a dot and mean itself, even inside a class."""
    is_word = name.isascii() and name.isidentifier()
    return is_word and not keyword.iskeyword(name) and not name.startswith("__")


def fresh_name(wanted: str, taken: Container[str]) -> str:
    """An identifier like `wanted` that hides nothing which generated code uses."""
    name = wanted if is_identifier(wanted) else "_" + re.sub(r"[^A-Za-z0-9]", "", wanted)
    while name in taken or name in _NEEDED_BUILTINS or _OUR_NAMES.fullmatch(name):
        name += "_"
    return name
