"""A compiled program as plain data: object code, and the steps that call it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from shapewright.dims import Size, Symbol

NO_FAULT = -(2**63)


class Region(IntEnum):
    """Memory that the runtime owns."""

    ARENA = 0  # the values of one call
    CONSTANTS = 1  # what `prepare` leaves for every call, such as packed weights
    STAGING = 2  # the values that only `prepare` needs
    FAULTS = 3  # one i64 per check: an index that was out of range, or NO_FAULT


class Slot(NamedTuple):
    """A part of a region, which holds buffers of these sizes in bytes, one at a time."""

    region: Region
    sizes: tuple[Size, ...]
    per_thread: bool
    has_halo: bool  # If so it must start as zeros, and again whenever the sizes change.


class Port(NamedTuple):
    """A dense, row-major array that the caller supplies."""

    name: str
    dtype: str
    shape: tuple[Size, ...]


class Step(NamedTuple):
    """One routine, run for each of `tasks` task numbers, on any thread and in any order.

    The last step of a scan's body gives the body's length in steps and how often it runs.
    """

    routine: str
    tasks: Size
    work: Size  # in instructions, to decide how widely the tasks are shared
    arrays: tuple[int, ...]  # each argument, counting the image's slots and then its ports
    label: str
    flops: Size
    line: int | None
    body_length: int = 0
    iterations: Size = 1


class Check(NamedTuple):
    """An index that comes from data and must lie in `0..size-1`."""

    size: Size
    line: int | None


@dataclass(frozen=True, slots=True)
class Image:
    """Everything needed to run a program, without the compiler."""

    code: tuple[bytes, ...]  # object files
    sizes: tuple[Symbol, ...]
    slots: tuple[Slot, ...]
    weights: tuple[Port, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    prepare: tuple[Step, ...]
    run: tuple[Step, ...]
    checks: tuple[Check, ...]
