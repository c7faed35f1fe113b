"""What a trace leaves behind: stages, each with what it expects of a call and what it then does.

A call's arrays lie in slots, by name: its inputs, and whatever its stages have computed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np

from shapewright import dims
from shapewright.importers.code import Code
from shapewright.importers.dtypes import Dtype
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import Shape
from shapewright.module import Guard
from shapewright.native.profiling import KernelTiming
from shapewright.native.varying import MAX_RUN_TIME_SIZE

Slots: TypeAlias = dict[str, Array]
Values: TypeAlias = Mapping[str, int]
Pattern: TypeAlias = tuple[int | str, ...] | bytes
"""Exact bytes, or else numbers, of which a name stands for any of `SYMBOL_VALUES`."""

SYMBOL_VALUES = range(1, MAX_RUN_TIME_SIZE + 1)

ENTROPY, CALLS = "\0entropy", "\0calls"
"""The slots from which random keys are made. One is drawn for each call, and one counts calls."""

_SMALL_BYTES = 64
_REMEMBERED = 256


class Aspect(Enum):
    SHAPE = "shape"
    SIZES = "sizes"
    """The elements, which are integers."""
    BYTES = "bytes"


class Probe(NamedTuple):
    """What the next stage depends on."""

    slot: str
    aspect: Aspect

    def read(self, slots: Slots) -> tuple[int, ...] | bytes:
        array = slots[self.slot]
        if self.aspect is Aspect.SHAPE:
            return array.shape
        return array.tobytes() if self.aspect is Aspect.BYTES else tuple(array.ravel().tolist())


@dataclass(frozen=True)
class Segment:
    """Machine code from slots to slots.

    A module learns its sizes from its inputs' shapes. For each of `witnesses`, a symbol that no
    input has as an axis, it takes one more input of that length, which it never reads.
    """

    code: Code
    inputs: tuple[str, ...]
    witnesses: tuple[str, ...]
    outputs: tuple[str, ...]
    is_small: bool = field(compare=False)
    """Whether it takes and gives so few bytes, as a condition does, that looking up is quicker."""
    _results: dict[object, Sequence[Array]] = field(default_factory=dict, compare=False)

    @staticmethod
    def counts_as_small(sizes_in_bytes: Sequence[dims.Size]) -> bool:
        return all(isinstance(each, int) and each <= _SMALL_BYTES for each in sizes_in_bytes)

    def __call__(self, slots: Slots, values: Values) -> None:
        arrays = self.arguments(slots, values)
        if not self.is_small:
            results = self._run(arrays)
        else:
            data = [slots[name].tobytes() for name in self.inputs]
            key = *data, *[values[name] for name in self.witnesses]
            if not (results := self._results.get(key, ())):
                if len(self._results) >= _REMEMBERED:
                    self._results.clear()
                results = self._results[key] = self._run(arrays)
        slots.update(zip(self.outputs, results, strict=True))

    def profile(self, slots: Slots, values: Values, repeats: int) -> list[KernelTiming]:
        return self.code.model.profile(*self.arguments(slots, values), repeats=repeats)

    def arguments(self, slots: Slots, values: Values) -> list[Array]:
        arrays = [slots[name] for name in self.inputs]
        return arrays + [np.empty(values[name], np.bool_) for name in self.witnesses]

    def _run(self, arrays: list[Array]) -> Sequence[Array]:
        results = self.code.model(*arrays)
        return (results,) if len(self.outputs) == 1 else list(results.values())


@dataclass(frozen=True)
class HostCall:
    """A Python function from arrays to arrays, such as the driver of a loop."""

    name: str
    inputs: tuple[Output, ...]
    outputs: tuple[tuple[str, Dtype], ...]
    function: Callable[..., Sequence[Array]] = field(compare=False)

    def __call__(self, slots: Slots, values: Values) -> None:
        self.keep(self.function(*(each.read(slots, values) for each in self.inputs)), slots)

    def keep(self, results: Sequence[Array], slots: Slots) -> None:
        for (name, dtype), array in zip(self.outputs, results, strict=True):
            slots[name] = np.asarray(array, dtype, order="C")


class Output(NamedTuple):
    """A slot as an array of `dtype`, or with no slot an empty array of `shape`."""

    slot: str | None
    dtype: Dtype
    shape: Shape = ()
    is_shared: bool = False
    """Whether someone else has the slot's array too, so that it must be copied."""

    def read(self, slots: Slots, values: Values) -> Array:
        if self.slot is not None:
            return slots[self.slot].astype(self.dtype, copy=self.is_shared)
        return np.empty(
            [dims.value_of(n, lambda s: values[s.name]) for n in self.shape], self.dtype
        )


class Stage(NamedTuple):
    """`patterns` are for the probes of the stage before. Only the last stage has `outputs`."""

    patterns: tuple[Pattern, ...]
    guards: tuple[Guard, ...]
    steps: tuple[Segment | HostCall, ...]
    probes: tuple[Probe, ...]
    outputs: tuple[Output, ...] | None = None

    def admit(self, seen: Sequence[tuple[int, ...] | bytes], known: Values) -> Values | None:
        """The value of every symbol so far, if this stage is right for what the probes saw."""
        values = dict(known)
        for pattern, found in zip(self.patterns, seen, strict=True):
            if isinstance(pattern, bytes) or len(pattern) != len(found):
                if pattern != found:
                    return None
                continue
            for expected, number in zip(pattern, found, strict=True):
                if isinstance(expected, str) and number in SYMBOL_VALUES:
                    values[expected] = number
                elif expected != number:
                    return None
        for guard in self.guards:
            if not guard.low <= dims.value_of(guard.size, lambda s: values[s.name]) <= guard.high:
                return None
        return values
