"""A compiled program as plain data: object code, and the steps that call it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from shapewright.dims import Size, Symbol, product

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
    above: tuple[int, ...] | None = None
    """The slots that it starts after, by how far back they are; None for all in its region."""


class Port(NamedTuple):
    """A dense, row-major array that the caller supplies."""

    name: str
    dtype: str
    shape: tuple[Size, ...]


class Scan(NamedTuple):
    """A loop around adjacent steps. Its number tells it from its neighbours."""

    number: int
    iterations: Size


class Step(NamedTuple):
    """One routine, run for each of `tasks` task numbers, on any thread and in any order."""

    routine: str
    tasks: Size
    work: Size  # in instructions, to decide how many threads it is worth
    arrays: tuple[int, ...]  # each argument, counting the image's slots and then its ports
    label: str
    flops: Size
    line: int | None
    scans: tuple[Scan, ...] = ()  # around it, outermost first; the routine sees their counters

    @property
    def runs(self) -> Size:
        """How often one call runs it."""
        return product(scan.iterations for scan in self.scans)


def by_scan(steps: Sequence[Step], depth: int) -> Iterator[list[Step]]:
    """Of steps inside `depth` scans: each scan at that level, and each other step alone."""
    for scan, group in itertools.groupby(steps, lambda step: step.scans[depth : depth + 1]):
        part = list(group)
        yield from [part] if scan else ([step] for step in part)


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
