"""Turns generated source into classes whose instances pickle and copy like any module."""

from __future__ import annotations

import hashlib
import linecache
import re
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import nn

from shapewright.plan.torch_source.classes import FX_LEAF
from shapewright.torch import modules

_classes: weakref.WeakValueDictionary[tuple[str, str], type[nn.Module]] = (
    weakref.WeakValueDictionary()
)


def generated_class(source: str, name: str) -> type[nn.Module]:
    """The class `name` that `source` defines. It may extend `modules.Network` or its base."""
    if found := _classes.get((source, name)):
        return found
    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    filename = f"<shapewright {digest}>"
    # Tracebacks, debuggers and TorchScript read the lines from here.
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    namespace: dict[str, Any] = {}
    if FX_LEAF in source:  # fx finds such functions by their module, and keeps them for good.
        home = f"_shapewright_{digest}"
        namespace = vars(sys.modules.setdefault(home, ModuleType(home)))
    namespace["modules"] = modules
    exec(compile(source, filename, "exec"), namespace)
    for key, value in namespace.items():
        if isinstance(value, type) and issubclass(value, nn.Module):
            value.__module__ = __name__
            value.__name__ = re.sub(r"_\d+$", "", key)  # The number only keeps the source apart.
            value.__reduce_ex__ = _reducer(source, key)  # type: ignore[method-assign,assignment]
            _classes[source, key] = value
    made: type[nn.Module] = namespace[name]
    weakref.finalize(made, linecache.cache.pop, filename, None)
    return made


def blank_module(source: str, name: str) -> nn.Module:
    """An instance for pickle to fill in. Pickles name this function, so it must not move."""
    kind = generated_class(source, name)
    return kind.__new__(kind)


def _reducer(source: str, name: str) -> Callable[[nn.Module, int], tuple[Any, ...]]:
    """A generated class can't be imported by name, so its instances carry its source."""
    return lambda module, _: (blank_module, (source, name), module.__getstate__())
