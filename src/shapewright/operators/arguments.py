"""An operator's arguments: how they are declared, and which values they accept."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Final, NamedTuple, cast

from shapewright.diagnostics import ShapewrightError, closest, listed
from shapewright.diagnostics.numbers import is_number
from shapewright.dims import MAX_SIZE, Expr, Size


class _Required:
    def __repr__(self) -> str:
        return "REQUIRED"

    __reduce__ = __repr__  # Pickles by name, so that it stays the only one.


REQUIRED: Final[Any] = _Required()
OURS = "shapewright 0.1"  # The `since` of arguments that HNDL does not have.
MAX_STRING_BYTES = 16384
MAX_LIST_ITEMS = 32

_EXPECTED = {
    "int": "an integer",
    "float": "a number",
    "bool": "True or False",
    "str": "a string",
    "pair": "an integer or two integers",
    "triple": "an integer or three integers",
    "ints": "a list of integers",
    "strs": "a list of strings",
}
_LENGTHS = {"pair": 2, "triple": 3}


class Formula(NamedTuple):
    """An argument that is `compute(*sizes)`, once the solver has found those sizes."""

    compute: Callable[..., Any]
    sizes: tuple[Size, ...]


@dataclass(frozen=True, slots=True)
class Policy:
    """A named set of argument values, such as those of a convolution that halves its input."""

    identity: str
    requires: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Arg:
    """One argument of an operator.

    `type` is `int`, `float`, `bool`, `str`, `"pair"`, `"triple"`, `"ints"` or `"strs"`. An
    `inferable` argument is solved for when omitted. `dim` names the size of the shape pattern that
    it equals. `words` are strings accepted in place of a number. A `symbolic` argument may depend
    on a size that varies at run time. One with `since` is left out of a saved plan while it has
    its default, so that adding it changes no digest. A call may name it by one of its `synonyms`.
    With `one_or_more`, a lone value stands for a list of one.
    """

    type: Any
    default: Any = REQUIRED
    _: KW_ONLY
    help: str = ""
    min: float | None = None
    max: float | None = None
    exclusive_min: bool = False
    exclusive_max: bool = False
    choices: Sequence[Any] | None = None
    inferable: bool = False
    dim: str | None = None
    positional: bool = True
    since: str | None = None
    words: Sequence[str] = ()
    symbolic: bool = False
    synonyms: Sequence[str] = ()
    one_or_more: bool = False

    def __post_init__(self) -> None:
        if self.kind not in _EXPECTED:
            raise ShapewrightError(
                "E_REGISTRY", f"an argument's type is {listed(_EXPECTED, 'or')}, not {self.type!r}"
            )
        if self.default is not REQUIRED:
            try:
                object.__setattr__(self, "default", self.accept("the default", self.default))
            except ShapewrightError as error:
                raise error.replace(code="E_REGISTRY") from None

    def __setstate__(self, state: Sequence[Any]) -> None:
        """A pickle lists the fields in order, and an older one lacks the last."""
        for k, each in enumerate(fields(self)):
            object.__setattr__(self, each.name, state[k] if k < len(state) else each.default)

    @property
    def kind(self) -> str:
        """The name of the type."""
        return self.type if isinstance(self.type, str) else getattr(self.type, "__name__", "")

    @property
    def required(self) -> bool:
        return self.default is REQUIRED and not self.inferable

    @property
    def holds_integers(self) -> bool:
        return self.kind in ("int", "ints", *_LENGTHS)

    @property
    def omitted(self) -> Any:
        """What stands for the argument when a call leaves it out: its default, or `...`."""
        if self.default is not REQUIRED:
            return self.default
        return (...,) * _LENGTHS[self.kind] if self.kind in _LENGTHS else ...

    @property
    def integer_range(self) -> tuple[int, int]:
        """The inclusive range of an integer argument, or of each of its entries."""
        low, high = -MAX_SIZE, MAX_SIZE
        if self.min is not None and self.min >= low:
            low = math.floor(self.min) + 1 if self.exclusive_min else math.ceil(self.min)
        if self.max is not None and self.max <= high:
            high = math.ceil(self.max) - 1 if self.exclusive_max else math.floor(self.max)
        return low, high

    @property
    def constraints(self) -> str:
        """The accepted range or choices, in words; empty if every value of the type will do."""
        if self.choices is not None:
            return listed(map(_literal, self.choices), "or")
        parts = []
        if self.min is not None:
            parts.append(f"{'>' if self.exclusive_min else '>='} {self.min}")
        if self.max is not None:
            parts.append(f"{'<' if self.exclusive_max else '<='} {self.max}")
        return " or ".join(filter(None, [" and ".join(parts), *map(_literal, self.words)]))

    def accept(self, name: str, value: Any) -> Any:
        """The value in its stored form. `...`, sizes and formulas are left for the solver."""
        kind = self.kind
        if isinstance(value, Formula) or (isinstance(value, str) and value in self.words):
            return value
        if kind in _LENGTHS:
            if not isinstance(value, tuple | list):
                return (self._scalar(name, value, "int"),) * _LENGTHS[kind]
            if len(value) != _LENGTHS[kind]:
                raise self._mistyped(name, value)
        elif kind in ("ints", "strs"):
            if not isinstance(value, tuple | list):
                if not self.one_or_more:
                    raise self._mistyped(name, value)
                value = (value,)
            if len(value) > MAX_LIST_ITEMS:
                raise ShapewrightError(
                    "E_RESOURCE", f"{name} has {len(value)} items; the limit is {MAX_LIST_ITEMS}"
                )
        else:
            return self._scalar(name, value, kind)
        return tuple(self._scalar(name, item, "str" if kind == "strs" else "int") for item in value)

    def _scalar(self, name: str, value: Any, kind: str) -> Any:
        if kind == "int":
            if type(value) is not int:
                if value is ... or isinstance(value, Expr):
                    return value
                if not is_number(value, int):
                    raise self._mistyped(name, value)
                value = int(value)
            if abs(value) > MAX_SIZE:
                raise ShapewrightError("E_ARGUMENT", f"{name} does not fit in 63 bits")
        elif kind == "float":
            if isinstance(value, Expr):
                return Formula(float, (value,))
            if not is_number(value, float):
                raise self._mistyped(name, value)
            if not abs(cast(float, value)) <= sys.float_info.max:
                raise ShapewrightError("E_ARGUMENT", f"{name} must be a finite number")
            value = float(value)
        elif not isinstance(value, bool if kind == "bool" else str):
            raise self._mistyped(name, value)
        elif kind == "str" and len(str(value).encode(errors="replace")) > MAX_STRING_BYTES:
            raise ShapewrightError(
                "E_RESOURCE", f"{name} is longer than the limit of {MAX_STRING_BYTES} bytes"
            )
        if not self._allows(value):
            near = closest(value, self.choices or ()) if isinstance(value, str) else None
            raise ShapewrightError(
                "E_ARGUMENT",
                f"{name} must be {self.constraints}, not {_literal(value)}",
                fix=f"did you mean {_literal(near)}?" if near else None,
            )
        return value

    def _allows(self, value: Any) -> bool:
        low, high = self.min, self.max
        return (
            (self.choices is None or value in self.choices)
            and (low is None or value > low or (value == low and not self.exclusive_min))
            and (high is None or value < high or (value == high and not self.exclusive_max))
        )

    def _mistyped(self, name: str, value: Any) -> ShapewrightError:
        expected = " or ".join([_EXPECTED[self.kind], *map(_literal, self.words)])
        fix = None
        if value is None and not self.required:
            fix = f"leave {name} out"
        elif value is ...:
            fix = "only integers can be solved for"
        elif isinstance(value, float) and value.is_integer() and self.kind in ("int", "pair"):
            fix = f"write {int(value)}, and divide integers with //"
        return ShapewrightError(
            "E_ARGUMENT", f"{name} must be {expected}, not {_literal(value)}", fix=fix
        )


def is_open(value: Any) -> bool:
    """Whether the solver still has to find an accepted value, or a part of it."""
    if type(value) is tuple:
        return any(item is ... or isinstance(item, Expr) for item in value)
    return value is ... or isinstance(value, Expr | Formula)


def _literal(value: Any) -> str:
    text = "..." if value is ... else f'"{value}"' if isinstance(value, str) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
