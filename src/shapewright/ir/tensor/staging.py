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
    _names: dict[tuple[int, DType], str] = field(default_factory=dict)

    def capture(self, given: Any, like: DType | None) -> Node:
        """An array as a weight, so that what follows from it alone is computed once."""
        from shapewright.ir.arrays import storable

        array, dtype = storable(given, "a captured array", like)
        name = self._names.get(key := (id(given), dtype))
        # The function may have changed the array since, or another may have taken its id.
        if name is None or not _same_bits(self.constants[name], array):
            name = self._names[key] = f"captured.{len(self.constants)}"
            self.constants[name] = array.copy()
        return build.weight(name, dtype, array.shape)

    def follow(self, origins: Mapping[Node, Span], replaced: Mapping[Node, Node]) -> None:
        """Give the nodes that a rewrite made the origins of those that they replace."""
        self.origins |= {new: origins[old] for old, new in replaced.items() if old in origins}


def _same_bits(one: Array, other: Array) -> bool:
    bits = f"u{one.itemsize}"
    return one.shape == other.shape and bool((one.view(bits) == other.view(bits)).all())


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


@contextmanager
def unstaged() -> Iterator[None]:
    """Suspends the trace in progress, for what must come out the same without it."""
    token = _stage.set(None)
    try:
        yield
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
