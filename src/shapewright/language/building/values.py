"""What an expression in a config can evaluate to, besides Python's own literals."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr
from shapewright.plan import Ref

Value = Any

# A list can change, and is otherwise the same as a tuple.
SEQUENCES = (tuple, list)
# A list that grows can make the values that hold it far larger than any that can be written.
_MAX_PARTS = 2**17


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
        if type(part) in SEQUENCES:
            found += part
            if len(found) > _MAX_PARTS:
                message = f"this list holds itself, or more than {_MAX_PARTS:,} items in all"
                raise ShapewrightError("E_RESOURCE", message)
        elif type(part) is dict:
            found += part.values()
    return found


def frozen(value: Value) -> Value:
    """`value` as it is now, with a tuple in place of each list."""
    if type(value) not in (*SEQUENCES, dict) or all(type(p) is not list for p in parts(value)):
        return value
    if type(value) is dict:
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value))


def has_failed(value: Value) -> bool:
    """Whether any part of `value` is the result of a reported fault."""
    return any(part is FAILED or (type(part) is Tensor and part.failed) for part in parts(value))


def tensors_in(value: Value) -> list[Tensor]:
    """The tensors that `value` is or contains."""
    return [part for part in parts(value) if type(part) is Tensor]


def constants_among(variables: Iterable[tuple[str, Value]]) -> str:
    """Such as `width=64, bias=False`, for those variables that hold one constant or size."""
    simple = (pair for pair in variables if type(pair[1]) not in (Tensor, dict, *SEQUENCES))
    return ", ".join(f"{name}={describe(value)}" for name, value in simple)


def describe(value: Value) -> str:
    """`value` as a message names it."""
    match value:
        case Expr():
            return re.sub(r"#\d+", "", str(value))
        case tuple() | list():
            return f"a {type(value).__name__} of {len(value)}"
        case dict():
            return "a dict"
    return "..." if value is Ellipsis else f"{value!r:.60}"
