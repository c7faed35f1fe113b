"""`ops`: the operators as Python functions."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import FrameType
from typing import Any, Protocol

from shapewright.diagnostics import ShapewrightError
from shapewright.operators.declaration import Operator
from shapewright.operators.signatures import signature_of


class OperatorTable(Protocol):
    """What `ops` needs of a `Registry`."""

    @property
    def aliases(self) -> tuple[str, ...]: ...

    def get(self, alias: str) -> Operator: ...


class Capture(Protocol):
    """Turns calls into nodes, while the language runs a function that describes a network."""

    @property
    def registry(self) -> OperatorTable: ...

    def scope(self, name: str) -> AbstractContextManager[None]: ...

    def call(
        self,
        operator: Operator,
        positional: tuple[Any, ...],
        keywords: dict[str, Any],
        caller: FrameType,
    ) -> object: ...


ACTIVE: ContextVar[Capture | None] = ContextVar("capture", default=None)


def active_capture() -> Capture:
    """The capture that is running in this thread or task."""
    if (capture := ACTIVE.get()) is None:
        raise ShapewrightError(
            "E_CAPTURE",
            "ops works only inside a function that is being captured",
            fix="put the calls in a function and pass that to resolve_callable",
        )
    return capture


class UnknownOperatorError(ShapewrightError, AttributeError):
    """Also an `AttributeError`, so that `hasattr`, `copy` and debuggers can probe `ops`."""


class Ops:
    """The operators of whichever registry the function `registry` gives at each use."""

    def __init__(self, registry: Callable[[], OperatorTable]) -> None:
        self._registry = registry
        self._functions: dict[object, Callable[..., Any]] = {}

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Begin the ids of the nodes made in a `with` block with `name_`."""
        return active_capture().scope(name)

    def __getattr__(self, alias: str) -> Callable[..., Any]:
        if alias.startswith("_"):
            raise AttributeError(alias)
        try:
            operator = self._registry().get(alias)
        except ShapewrightError as fault:
            raise UnknownOperatorError(fault.code, fault.message, fix=fault.fix) from None
        if operator not in self._functions:

            def function(*positional: Any, **keywords: Any) -> Any:
                return active_capture().call(operator, positional, keywords, sys._getframe(1))

            function.__name__ = function.__qualname__ = alias
            function.__doc__ = inspect.cleandoc(f"{operator.summary}\n\n{operator.doc}")
            vars(function)["__signature__"] = signature_of(operator)
            self._functions[operator] = function
        return self._functions[operator]

    def __dir__(self) -> list[str]:
        return ["scope", *self._registry().aliases]
