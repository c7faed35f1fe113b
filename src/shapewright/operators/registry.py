"""The set of operators that a network may call."""

from __future__ import annotations

import importlib
from functools import cache
from pathlib import Path

from shapewright.diagnostics import ShapewrightError, closest
from shapewright.operators.declaration import Operator


class Registry:
    """Operators by name. Built-in ones are imported when first used."""

    def __init__(self) -> None:
        self._operators: dict[str, Operator | None] = {}

    @classmethod
    def builtins(cls) -> Registry:
        """A fresh registry of the built-in operators, to which more can be added."""
        registry = cls()
        registry._operators = dict.fromkeys(_builtin_modules())
        return registry

    def __contains__(self, alias: object) -> bool:
        return alias in self._operators

    @property
    def aliases(self) -> tuple[str, ...]:
        """The names that a config may call."""
        return tuple(self._operators)

    @property
    def operators(self) -> tuple[Operator, ...]:
        return tuple(map(self.get, self._operators))

    def get(self, alias: str) -> Operator:
        """The operator with this name."""
        if alias not in self._operators:
            near = closest(str(alias), self._operators)
            fix = f"did you mean {near}?" if near else None
            raise ShapewrightError("E_OPERATOR", f"there is no operator {alias!r}", fix=fix)
        return self._operators[alias] or _builtin(alias)


@cache
def _builtin_modules() -> dict[str, str]:
    """Each `category/name.py` declares the operator `name`, unless the name starts with `_`."""
    files = sorted(Path(__file__).parent.glob("*/[a-z]*.py"), key=lambda path: path.stem)
    return {path.stem: f"{__package__}.{path.parent.name}.{path.stem}" for path in files}


@cache
def _builtin(alias: str) -> Operator:
    module = importlib.import_module(_builtin_modules()[alias])
    found = (each for each in vars(module).values() if isinstance(each, Operator))
    return next(operator for operator in found if operator.alias == alias)
