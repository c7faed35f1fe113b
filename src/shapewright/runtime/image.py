"""A compiled program as plain data: object code, and the steps that call it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

NO_FAULT = -(2**63)


class Region(IntEnum):
    """Memory that the runtime owns. Ports are numbered after these, in the image's order."""

    ARENA = 0  # the values of one call
    CONSTANTS = 1  # what `prepare` leaves for every call, such as packed weights
    STAGING = 2  # the values that only `prepare` needs
    FAULTS = 3  # one i64 per check: an index that was out of range, or NO_FAULT


class Port(NamedTuple):
    """A dense, row-major array that the caller supplies."""

    name: str
    dtype: str
    shape: tuple[int, ...]


class Step(NamedTuple):
    """One routine, run for each of `tasks` task numbers, on any thread and in any order.

    The last step of a scan's body gives the body's length in steps and how often it runs.
    """

    routine: str
    tasks: int
    arrays: tuple[tuple[int, int], ...]  # (region or port, byte offset) of each argument
    label: str
    flops: int
    line: int | None
    body_length: int = 0
    iterations: int = 1


class Check(NamedTuple):
    """An index that comes from data and must lie in `0..size-1`."""

    size: int
    line: int | None


@dataclass(frozen=True, slots=True)
class Image:
    """Everything needed to run a program, without the compiler."""

    code: bytes
    region_bytes: tuple[int, ...]
    weights: tuple[Port, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    prepare: tuple[Step, ...]
    run: tuple[Step, ...]
    checks: tuple[Check, ...]

    def to_bytes(self) -> bytes:
        tables = {name: getattr(self, name) for name in _ROW_TYPES}
        return json.dumps([self.region_bytes, tables]).encode() + b"\n" + self.code

    @staticmethod
    def from_bytes(data: bytes) -> Image:
        header, _, code = data.partition(b"\n")
        region_bytes, tables = json.loads(header)
        rows = {
            name: tuple(kind(*_frozen(row)) for row in tables[name])
            for name, kind in _ROW_TYPES.items()
        }
        return Image(code, tuple(region_bytes), **rows)


_ROW_TYPES: dict[str, Any] = {
    "weights": Port,
    "inputs": Port,
    "outputs": Port,
    "prepare": Step,
    "run": Step,
    "checks": Check,
}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
