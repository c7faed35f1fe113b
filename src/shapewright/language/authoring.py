"""`ops`: the operators as Python functions."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, cast

from shapewright.diagnostics import ShapewrightError
from shapewright.language.building.builder import numbered
from shapewright.language.capture import ACTIVE, active_capture
from shapewright.language.signatures import signature_of
from shapewright.operators import Registry

if TYPE_CHECKING:
    from shapewright.language.builtin_ops import BuiltinOps


class UnknownOperatorError(ShapewrightError, AttributeError):
    """Also an `AttributeError`, so that `hasattr`, `copy` and debuggers can probe `ops`."""


class Ops:
    """The operators of `registry` or, without one, of the network that is being captured."""

    def __init__(self, registry: Registry | None = None) -> None:
        self._registry = registry
        self._functions: dict[object, Callable[..., Any]] = {}

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Begin the ids of the nodes made in a `with` block with `name_`."""
        return active_capture().builder.scope(numbered(name))

    def __getattr__(self, alias: str) -> Callable[..., Any]:
        if alias.startswith("_"):
            raise AttributeError(alias)
        try:
            operator = self._operators().get(alias)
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
        return ["scope", *self._operators().aliases]

    def _operators(self) -> Registry:
        if self._registry is not None:
            return self._registry
        capture = ACTIVE.get()
        return Registry.builtins() if capture is None else capture.registry


ops = cast("BuiltinOps", Ops())
