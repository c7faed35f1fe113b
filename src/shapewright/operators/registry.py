"""The set of operators that a network may call."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from shapewright.diagnostics import ShapewrightError, closest
from shapewright.operators import classes
from shapewright.operators.authoring import Ops
from shapewright.operators.declaration import DECLARATION, Operator
from shapewright.operators.names import FIRST_OPERATORS, HNDL_OPERATORS
from shapewright.operators.providers import Provider

Class = TypeVar("Class", bound=type)

PLUGIN_GROUPS = ("shapewright.operators", "hndl.operators")


class Registry:
    """Operators by name. Built-in ones are imported when first used.

    A user's operator shadows a built-in one that HNDL lacks, so that a new built-in operator never
    breaks a program. Tensor syntax and saved plans still reach the one that is shadowed.
    """

    _shadowed: frozenset[str] = frozenset()

    def __init__(self) -> None:
        self._operators: dict[str, Operator | None] = {}
        self.providers: dict[str, Provider] = {}

    @classmethod
    def builtins(cls) -> Registry:
        """A fresh registry of the built-in operators, to which more can be added."""
        registry = cls()
        registry._operators = dict.fromkeys(_builtin_modules())
        return registry

    @classmethod
    def of(cls, registry: Any) -> Registry:
        """The registry that a user's `registry=` argument asks for."""
        if registry is not None and not isinstance(registry, Registry):
            message = f"registry must be a Registry, not {registry!r:.60}"
            raise ShapewrightError("E_REGISTRY", message)
        return cls.builtins() if registry is None else registry

    def __getstate__(self) -> dict[str, Any]:
        """What can be pickled. A plan's nodes carry the operators that it needs."""
        return vars(self) | {
            name: {key: each for key, each in vars(self)[name].items() if _can_pickle(each)}
            for name in ("_operators", "providers")
        }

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

    def by_identity(self, key: str) -> Operator:
        """The operator that a saved plan calls `key`, such as `conv2d@1`. A user's comes first."""
        return _found(self._custom(key) or self._built_in(key), key)

    def _custom(self, key: str) -> Operator | None:
        added = filter(None, self._operators.values())
        return next((each for each in added if each.key == key and not is_builtin(each)), None)

    def _built_in(self, key: str) -> Operator | None:
        operator = _builtin_with_key(str(key))
        is_here = (
            operator and operator.alias in self and unshadowed(self, operator.alias) is operator
        )
        return operator if is_here else None

    @property
    def ops(self) -> Any:
        """These operators as Python functions."""
        return Ops(lambda: self)

    def add(self, declared: Operator | type) -> Operator:
        """Add what `declare` returned, or a class that `operator` decorated."""
        operator = _declaration_of(declared)
        if operator is None:
            raise ShapewrightError(
                "E_REGISTRY",
                f"{declared!r:.60} is not an operator",
                fix="decorate a function with declare, or an nn.Module class with operator",
            )
        alias, key = operator.alias, operator.key
        rivals = {
            alias: self.get(alias) if alias in self else None,
            key: self._custom(key) or self._built_in(key),
        }
        for taken, rival in rivals.items():
            if rival and (
                rival is operator or rival.alias in HNDL_OPERATORS or not is_builtin(rival)
            ):
                raise ShapewrightError("E_REGISTRY", f"there is already an operator {taken}")
        if alias in self:
            self._shadowed |= {alias}
        self._operators[alias] = operator
        return operator

    def operator(self, alias: str, **declaration: Any) -> Callable[[Class], Class]:
        """Declare an `nn.Module` class as `shapewright.operator` does, and add it."""

        def decorate(cls: Class) -> Class:
            self.add(classes.operator(alias, **declaration)(cls))
            return cls

        return decorate

    def subgraph(self, alias: str, plan: Any) -> Operator:
        """Add a whole plan as one operator, whose state lies under `submodel`."""
        if not hasattr(plan, "as_operator"):
            raise ShapewrightError("E_REGISTRY", f"a subgraph is a plan, not {plan!r:.60}")
        return self.add(plan.as_operator(alias))

    def discover_plugins(self, group: str | None = None) -> None:
        """Add the operators that installed packages offer as entry points.

        An entry point is an operator, a module or list of them, or a function of the registry.
        """
        from importlib.metadata import entry_points

        for name in PLUGIN_GROUPS if group is None else (group,):
            for point in entry_points(group=name):
                try:
                    self._install(point.load())
                except Exception as error:
                    why = getattr(error, "message", None) or f"{type(error).__name__}: {error}"
                    message = f"the plugin {point.name} ({point.value}) failed: {why}"
                    raise ShapewrightError("E_REGISTRY", message) from error

    def pretrained_provider(
        self,
        name: str,
        build: Callable[..., Any],
        readouts: Mapping[str, Callable[..., Any]] | None = None,
        contract: str = "tensor",
        shape_fn: Callable[..., Any] | None = None,
    ) -> Callable[..., Any]:
        """Let `pretrained(provider=name)` load a bare state dict into `build()`."""
        if name in self.providers:
            raise ShapewrightError("E_REGISTRY", f"there is already a provider {name!r}")
        self.providers[name] = Provider(build, dict(readouts or {}), contract, shape_fn)
        return build

    def pretrained_readout(self, provider: str, name: str, readout: Callable[..., Any]) -> None:
        """Let `pretrained(provider=provider, readout=name)` compute `readout(model, x)`."""
        known = self.providers.get(provider)
        if known is None:
            raise ShapewrightError("E_REGISTRY", f"there is no provider {provider!r}")
        if name in known.readouts:
            raise ShapewrightError("E_REGISTRY", f"{provider} already has a readout {name!r}")
        self.providers[provider] = replace(known, readouts={**known.readouts, name: readout})

    def _install(self, offered: Any) -> None:
        if isinstance(offered, ModuleType):
            offered = list(filter(_declaration_of, vars(offered).values()))
        if callable(offered) and not isinstance(offered, type):
            offered(self)
            return
        for each in offered if isinstance(offered, list | tuple) else [offered]:
            if _declaration_of(each) not in self.operators:
                self.add(each)


def is_builtin(operator: Operator) -> bool:
    return operator.alias in _builtin_modules() and _builtin(operator.alias) is operator


def unshadowed(registry: Registry, alias: str) -> Operator:
    """As `get`, but the built-in operator if a user's has taken its name."""
    return _builtin(alias) if alias in registry._shadowed else registry.get(alias)


def as_saved(registry: Registry, key: str, *, builtin: bool) -> Operator:
    """As `by_identity`, when it is known whether a built-in operator was saved."""
    if not builtin:
        return _found(registry._custom(key), key, "custom operator")
    return _found(registry._built_in(key) or registry._custom(key), key)


def is_presumed_builtin(key: str) -> bool:
    """Whether `key` means a built-in operator in a saved plan that does not say."""
    operator = _builtin_with_key(key)
    return operator is not None and operator.alias in FIRST_OPERATORS


@lru_cache(maxsize=1024)
def _builtin_with_key(key: str) -> Operator | None:
    identity = key.partition("@")[0]
    # Most are named as their identity begins, and each that is looked at must be imported.
    aliases = sorted(_builtin_modules(), key=lambda alias: not identity.startswith(alias))
    return next((each for each in map(_builtin, aliases) if each.key == key), None)


def _found(operator: Operator | None, key: str, kind: str = "operator") -> Operator:
    if operator is None:
        raise ShapewrightError(
            "E_STATE_VERSION",
            f"there is no {kind} {key!r:.80}",
            fix="pass the registry that declares it, or upgrade Shapewright",
        )
    return operator


def _can_pickle(value: object) -> bool:
    import pickle

    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def _declaration_of(declared: Any) -> Operator | None:
    found = vars(declared).get(DECLARATION) if isinstance(declared, type) else declared
    return found if isinstance(found, Operator) else None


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
