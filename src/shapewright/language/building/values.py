"""What an expression in a config can evaluate to, besides Python's own literals."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final

from shapewright.dims import Expr
from shapewright.plan import Ref

Value = Any


class Failed(enum.Enum):
    """The value of an expression whose fault was reported. Using it reports nothing more."""

    FAILED = enum.auto()


FAILED: Final = Failed.FAILED


@dataclass(slots=True, eq=False)
class Tensor:
    """An input of the network or a node's output. It is `failed` if the node's call was faulty."""

    ref: Ref
    failed: bool = False

    def __repr__(self) -> str:
        return "a tensor"


def parts(value: Value) -> list[Value]:
    """`value` and everything that it contains."""
    found = [value]
    for part in found:
        if type(part) is tuple:
            found += part
        elif type(part) is dict:
            found += part.values()
    return found


def has_failed(value: Value) -> bool:
    """Whether any part of `value` is the result of a reported fault."""
    return any(part is FAILED or (type(part) is Tensor and part.failed) for part in parts(value))


def tensors_in(value: Value) -> list[Tensor]:
    """The tensors that `value` is or contains."""
    return [part for part in parts(value) if type(part) is Tensor]


def constants_among(variables: Iterable[tuple[str, Value]]) -> str:
    """Such as `width=64, bias=False`, for those variables that hold one constant or size."""
    simple = (pair for pair in variables if type(pair[1]) not in (Tensor, tuple, dict))
    return ", ".join(f"{name}={describe(value)}" for name, value in simple)


def describe(value: Value) -> str:
    """`value` as a message names it."""
    match value:
        case Expr():
            return re.sub(r"#\d+", "", str(value))
        case tuple():
            return f"a tuple of {len(value)}"
        case dict():
            return "a dict"
    return "..." if value is Ellipsis else f"{value!r:.60}"
