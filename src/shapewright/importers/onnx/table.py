"""The table from an operator, at an opset version, to the function that translates it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

OLDEST_OPSET = 7
"""An older file can be read only if its operators meant then what they mean in this one."""
NEWEST_OPSET = 29
"""An operator that has changed since is refused, for its entry may not know its new meaning."""

Function = TypeVar("Function", bound=Callable[..., Any])


class Site(NamedTuple):
    """What an entry is told of its node, if it has the keyword parameter `node`."""

    op_type: str
    opset: int
    """The version of the operator's domain that the file uses."""
    wanted: tuple[bool, ...]
    """For each output that the node lists, whether it has a name."""

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    since: int
    uint64: bool
    exact: bool
    sequences: bool
    limits: str

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)


ENTRIES: dict[tuple[str, str], list[Entry]] = {}
"""By domain and operator, oldest first. The default domain is the empty string."""


def operator(
    *names: str,
    since: int = 1,
    domain: str = "",
    uint64: bool = False,
    exact: bool = False,
    sequences: bool = False,
    limits: str = "",
) -> Callable[[Function], Function]:
    """Enter a function for these operators, from opset `since` until that of their next entry.

    With `uint64` it is right for that dtype too, whose upper half looks negative; otherwise such
    operands are refused. With `exact` it only moves or picks elements, so that no result needs
    rounding and uint64 is right. With `sequences` an operand may be a list of values, or None.
    `limits` says in a few words what it refuses, for the manual.
    """

    def enter(function: Function) -> Function:
        for name in names:
            entries = ENTRIES.setdefault((domain, name), [])
            if any(each.since == since for each in entries):
                raise ValueError(f"{name} already has an entry since opset {since}")
            entries.append(Entry(function, since, uint64 or exact, exact, sequences, limits))
            entries.sort(key=lambda each: each.since)
        return function

    return enter


def entry_for(domain: str, name: str, opset: int) -> Entry | None:
    entries = ENTRIES.get((domain, name), ())
    return next((each for each in reversed(entries) if each.since <= opset), None)
