"""The table from an ATen operator to the function that translates it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from torch import fx
from torch._ops import OpOverload

from shapewright.importers.dtypes import Dtype

Function = TypeVar("Function", bound=Callable[..., Any])


class Site(NamedTuple):
    """What an entry is told of its node, if it has the keyword parameter `node`."""

    name: str
    """Of the operator, without its overload."""
    dtype: Dtype
    """Of the first result."""
    source: fx.Node

    def wants(self, result: int) -> bool:
        return result in wanted_results(self.source)


class Entry(NamedTuple):
    function: Callable[..., Any]
    keywords: frozenset[str]
    exact: bool
    empties: bool


ENTRIES: dict[str, Entry] = {}
"""By `name_of` the operator."""


def operator(
    *names: str, exact: bool = False, empties: bool = False
) -> Callable[[Function], Function]:
    """Enter a function for operators such as `relu`, `add.Tensor` or `prims.iota`.

    `add.Tensor|Scalar` names two overloads. With `exact` it only moves or picks elements, so that
    no result needs rounding. With `empties` it is right for an empty operand.
    """

    def enter(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
        for name in names:
            stem, dot, overloads = name.rpartition(".")
            for overload in overloads.split("|"):
                key = f"{stem}{dot}{overload}".removesuffix(".default")
                if key in ENTRIES:
                    raise ValueError(f"{key} already has an entry")
                ENTRIES[key] = Entry(function, keywords, exact, empties)
        return function

    return enter


def name_of(target: Any) -> str:
    """An operator's name in the table. Arithmetic on sizes is by functions: `python.add`."""
    if isinstance(target, OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    return f"python.{getattr(target, '__name__', target)}"


def is_pick(node: fx.Node) -> bool:
    """Whether the node takes one of the results of another."""
    return name_of(node.target) == "python.getitem"


def wanted_results(node: fx.Node) -> frozenset[Any]:
    """Of a node with several results, the numbers of those that are used."""
    return frozenset(each.args[1] for each in node.users if is_pick(each) and each.users)
