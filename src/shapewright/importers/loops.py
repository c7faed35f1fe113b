"""Loops: a scan where the IR can state one, and else a body that Python calls for each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size
from shapewright.importers.counting import holds, limits_of
from shapewright.importers.dtypes import port_dtype
from shapewright.importers.runner import Runner
from shapewright.importers.stages import SYMBOL_VALUES
from shapewright.importers.tracing import NeedsStepError, tracer
from shapewright.importers.values import (
    Operand,
    Value,
    at_most,
    conform,
    equal,
    from_slot,
    invalid,
    on_host,
    unsupported,
)
from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.tensor import Tensor, scan_with_carries, stack

MAX_UNROLLED_STEPS = 1024


class Step(NamedTuple):
    """What one step gives. With None for `goes_on`, only the count ends the loop."""

    goes_on: Value | None
    carries: Sequence[Operand]
    emitted: Sequence[Value]


@dataclass(frozen=True)
class Loop:
    """`body(position, carries, captured)` may use no value but those that it is given."""

    body: Callable[[Value, Sequence[Operand], Sequence[Operand]], Step]
    captured: Sequence[Operand]
    nothing_emitted: Callable[[], Sequence[Array]]
    """The stacks after no step at all, whose shapes no trace of the body can tell."""

    def run(
        self, count: Value | None, starts: Value | None, carries: Sequence[Operand]
    ) -> list[Operand]:
        """The last carries and the stacks, after at most `count` steps, or none unless `starts`."""
        operands = [*carries, *self.captured]
        values = [each for each in operands if isinstance(each, Value)]
        if len(values) < len(operands):
            return self._unrolled(count, starts, carries)
        own = values[: len(carries)]
        if (starts is None or holds(starts.tensor.node)) and not any(x.is_empty for x in own):
            with suppress(NeedsStepError):
                return self._as_scan(count, own)
        return self._driven(count, starts, values, len(carries))

    def _as_scan(self, count: Value | None, carries: Sequence[Value]) -> list[Operand]:
        """The steps must be alike, in their shapes and in all that tracing needs."""
        counts = count.sizes() if count else []
        if not all(at_most(1, each) for each in counts):
            raise NeedsStepError  # A body that never runs need not fit its operands.
        draws, emitted, limits = tracer().draws, list[Value](), list[Size]()

        def step(states: list[Tensor], _: object, at: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            given = [Value(x, each.dtype) for x, each in zip(states, carries, strict=True)]
            result = self.body(Value(at), given, self.captured)
            following = _like(given, result.carries)
            emitted[:] = result.emitted
            is_alike = all(_has_shape(*pair) for pair in zip(following, given, strict=True))
            if not is_alike or tracer().draws != draws or any(each.is_empty for each in emitted):
                raise NeedsStepError
            updates = [conform(x.tensor, s.shape) for x, s in zip(following, states, strict=True)]
            if result.goes_on is not None:
                nodes = {old.node: new.node for old, new in zip(states, updates, strict=True)}
                limits[:] = limits_of(result.goes_on.tensor.node, at.node, nodes)
            return updates, [each.tensor for each in emitted]

        # A scan's length is part of its body, so a first trace is only to find that.
        initial, position = [x.tensor for x in carries], build.step(SYMBOL_VALUES[-1])
        step([Tensor(build.carry(x.node, position)) for x in initial], None, Tensor(position))
        if not (bounds := [*limits, *counts]):
            raise NeedsStepError
        length = reduce(lambda a, b: a if at_most(a, b) else b, bounds)
        lasts, stacks = scan_with_carries(step, initial, length=length)
        pairs = zip([*lasts, *stacks], [*carries, *emitted], strict=True)
        return [Value(tensor, like.dtype) for tensor, like in pairs]

    def _unrolled(
        self, count: Value | None, goes_on: Value | None, carries: Sequence[Operand]
    ) -> list[Operand]:
        """Sequences exist only while tracing."""
        most, rows = None if count is None else count.item(), list[Sequence[Value]]()
        while (most is None or len(rows) < most) and (goes_on is None or goes_on.item()):
            if len(rows) == MAX_UNROLLED_STEPS:
                message = f"a loop over sequences may take at most {MAX_UNROLLED_STEPS:,} steps"
                raise ShapewrightError("E_RESOURCE", message)
            goes_on, carries, emitted = self.body(
                Value.of(len(rows), np.int64), carries, self.captured
            )
            rows.append(emitted)
        stacks = (
            map(_stacked, zip(*rows, strict=True))
            if rows
            else map(Value.of, self.nothing_emitted())
        )
        return [*carries, *stacks]

    def _driven(
        self, count: Value | None, starts: Value | None, values: Sequence[Value], carried: int
    ) -> list[Operand]:
        """The body is a graph of its own, in which the constants around it stay constants."""
        constants = {n: x.constant() for n, x in enumerate(values) if n >= carried}
        passed = {f"operand {n}": x for n, x in enumerate(values) if constants.get(n) is None}
        names, dtypes = list(passed), [NUMPY_DTYPES[port_dtype(x.dtype)] for x in passed.values()]

        def take(number: int) -> Value:
            if (known := constants.get(number)) is not None:
                return Value.of(known)
            name, like = f"operand {number}", values[number]
            sizes = like.shape if number >= carried else [None] * tracer().slots[name].ndim
            return from_slot(name, like.dtype, [None if isinstance(n, int) else "N" for n in sizes])

        def translate() -> list[Value]:
            position = from_slot("position", np.dtype(np.int64), [])
            given = list(map(take, range(len(values))))
            step = self.body(position, given[:carried], given[carried:])
            following = _like(given[:carried], step.carries)
            return [step.goes_on or Value.of(True), *following, *step.emitted]

        runner = Runner(["position", *names], translate, tracer().compiler)

        def drive(most: Array, goes_on: Array, *arrays: Array) -> list[Array]:
            states, rows = list(arrays), list[Sequence[Array]]()
            while len(rows) < most.item() and goes_on.item():
                given = zip(names, states, dtypes, strict=True)
                slots = {name: array.astype(dtype, copy=False) for name, array, dtype in given}
                goes_on, *results = runner({"position": np.array(len(rows), np.int64), **slots})
                states[:carried] = results[:carried]
                rows.append(results[carried:])
            if any(a.shape != b.shape for row in rows for a, b in zip(row, rows[0], strict=True)):
                raise ShapewrightError("E_RUNTIME", "a loop's steps emit different shapes")
            stacks = map(np.stack, zip(*rows, strict=True)) if rows else self.nothing_emitted()
            return [*states[:carried], *stacks]

        limits = count or Value.of(np.iinfo(np.int64).max), starts or Value.of(True)
        return [
            *on_host(
                f"loop {tracer().nodes} {len(tracer().slots)}", drive, [*limits, *passed.values()]
            )
        ]


def _has_shape(value: Value, other: Value) -> bool:
    return value.rank == other.rank and all(map(equal, value.shape, other.shape))


def _like(carries: Sequence[Value], following: Sequence[Operand]) -> list[Value]:
    values = [each for each in following if isinstance(each, Value)]
    if [each.dtype for each in values] != [each.dtype for each in carries]:
        raise invalid("a step changes the types of what the loop carries")
    return values


def _stacked(rows: Sequence[Value]) -> Value:
    if any(each.is_empty for each in rows):
        raise unsupported("an empty tensor from a step of a loop over sequences")
    return Value(stack([conform(each.tensor, rows[0].shape) for each in rows]), rows[0].dtype)
