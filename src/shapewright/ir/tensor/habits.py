"""Lets the functions of tensors be called as NumPy's and PyTorch's are, or says how they differ."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from shapewright.ir.errors import type_error

Function = TypeVar("Function", bound=Callable[..., Any])

_AXES = ("axis", "dim", "dims")
_SYNONYMS = {
    "axis": _AXES,
    "axes": _AXES,
    "keepdim": ("keepdims",),
    "start": ("start_dim",),
    "end": ("end_dim",),
}
# Given `dim`, PyTorch's return values and positions, so `x.max(dim=1)[0]` would go wrong unseen.
_UNLIKE = {("max", "dim"), ("min", "dim")}


def familiar(function: Function) -> Function:
    """`function` also takes their keywords, and a call that does not fit is told its parameters."""
    code = function.__code__
    ours = {
        other: name
        for name in code.co_varnames[: code.co_argcount]
        for other in _SYNONYMS.get(name, ())
        if (function.__name__, other) not in _UNLIKE
    }

    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        if named:
            renamed = {ours.get(key, key): value for key, value in named.items()}
            named = renamed if len(renamed) == len(named) else named
        try:
            return function(*given, **named)
        except TypeError as error:
            problem = str(error).removeprefix(f"{function.__qualname__}() ")
            raise type_error(f"{function.__name__}: {problem}", _usage(function)) from error

    return cast(Function, call)


def _usage(function: Callable[..., Any]) -> str:
    signature = str(inspect.signature(function)).replace("self, ", "").replace("'", "")
    return f"its form is {function.__name__}{signature}"
