"""What is gathered while a function is traced, as by `jit`: constants and source lines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.ir import build
from shapewright.ir.nodes import DType, Node

if TYPE_CHECKING:
    from shapewright.ir.arrays import Array


@dataclass
class Stage:
    """One trace in progress."""

    constants: dict[str, Array] = field(default_factory=dict)
    """A copy of each array that the function read from outside, by the name of its weight."""
    origins: dict[Node, Span] = field(default_factory=dict)
    _captured: dict[tuple[int, DType | None], tuple[Any, Node]] = field(default_factory=dict)

    def capture(self, given: Any, like: DType | None) -> Node:
        """An array as a weight, so that what follows from it alone is computed once."""
        from shapewright.ir.arrays import storable

        if (id(given), like) not in self._captured:
            array, dtype = storable(given, "a captured array", like)
            name = f"captured.{len(self.constants)}"
            self.constants[name] = array.copy()
            # Holding on to the array keeps its id from being used again.
            self._captured[id(given), like] = given, build.weight(name, dtype, array.shape)
        return self._captured[id(given), like][1]

    def follow(self, origins: Mapping[Node, Span], replaced: Mapping[Node, Node]) -> None:
        """Give the nodes that a rewrite made the origins of those that they replace."""
        self.origins |= {new: origins[old] for old, new in replaced.items() if old in origins}


_stage: ContextVar[Stage | None] = ContextVar("stage", default=None)


def is_staging() -> bool:
    return _stage.get() is not None


def current_stage() -> Stage:
    """The trace in progress. Without one, what would be gathered is dropped."""
    return _stage.get() or Stage()


@contextmanager
def staging() -> Iterator[Stage]:
    token = _stage.set(stage := Stage())
    try:
        yield stage
    finally:
        _stage.reset(token)


def is_array(value: object) -> bool:
    """Whether this is NumPy's or another library's array. It imports neither."""
    return hasattr(value, "__dlpack__")


def captured(array: Any, like: DType | None = None) -> Node:
    """An array as a constant. As a scalar does, it takes the dtype `like`, if the kinds agree."""
    if not is_staging():
        raise ShapewrightError(
            "E_CAPTURE",
            "an array can be used as a tensor only inside sw.jit, sw.grad or a trainer's loss",
            fix="in an operator's forward, use table() or buffer()",
        )
    return current_stage().capture(array, like)
