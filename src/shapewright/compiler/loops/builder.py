"""Writes loop IR, sharing equal values and turning lane-wise indices into vector accesses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, cast

from shapewright import dims
from shapewright.compiler.loops.statements import (
    Array,
    Assign,
    Bind,
    Block,
    Code,
    Instruction,
    Loop,
    Prefetch,
    Routine,
    Store,
    Value,
    Variable,
    Within,
)
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import DType
from shapewright.runtime.dot_products import DotProduct

Operand: TypeAlias = Value | float

_LANE = "lane"
_MAX_NARROW_STRIDE = 2**20


@functools.cache
def lane(count: int) -> Size:
    """The lane number, as part of an index: using it makes an access `count` lanes wide."""
    return dims.counter(_LANE, count - 1).expr if count > 1 else 0


def lane_symbol(size: Size) -> Symbol | None:
    for symbol in dims.symbols_of(size):
        if symbol.name == _LANE:
            return symbol
    return None


class Builder:
    """Builds one routine."""

    def __init__(self) -> None:
        self._block: list[Instruction] = []
        self._scopes: list[dict[Hashable, Any]] = [{}]
        self._private: list[Array] = []
        self._symbol_count = 0
        self._task = dims.counter("task", 0)
        self._work: Size = 0
        # Counts stores and loops, past which an earlier load may be stale.
        self._epoch = 0

    def routine(
        self,
        arguments: Sequence[Array],
        counters: Sequence[Symbol] = (),
        sizes: Sequence[Symbol] = (),
    ) -> Routine:
        private, body = tuple(self._private), tuple(self._block)
        return Routine(
            tuple(arguments), private, self._task, tuple(counters), tuple(sizes), body, self._work
        )

    def tasks(self, count: Size, work: Size) -> Size:
        """Make the routine run `count` times, and return the number of the run."""
        self._task, self._work = dims.counter("task", count - 1), work
        return self._task.expr if count != 1 else 0

    def private(self, dtype: DType, size: Size, data: bytes | None = None) -> Array:
        self._private.append(Array(f"local{len(self._private)}", dtype, size, data))
        return self._private[-1]

    # Control

    @contextmanager
    def loop(
        self, count: Size, start: Size = 0, stop: Size | None = None, unrolled: bool = False
    ) -> Iterator[Size]:
        """Loop over the part of `0..count-1` that lies in `start..stop-1`."""
        if count == 1 and dims.bounds(start)[1] <= 0 and (stop is None or dims.bounds(stop)[0] > 0):
            yield 0
            return
        symbol = self._counter(count - 1)
        self._epoch += 1
        end = count if stop is None else stop
        with self._nested(lambda body: Loop(symbol, start, end, body, unrolled)):
            yield symbol.expr

    @contextmanager
    def within(self, value: Size, count: Size, rename: bool = False) -> Iterator[Size]:
        """Run only if `0 <= value < count`, and yield the value with that range."""
        if not rename and dims.at_most(0, value) and dims.at_most(value + 1, count):
            yield value
            return
        symbol = self._counter(count - 1)
        with self._nested(lambda body: Within(symbol, value, body)):
            yield 0 if count == 1 else symbol.expr

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run only if a scalar bool holds."""
        with self.within(self.bind(condition, 1) - 1, 1):
            yield

    def bind(self, value: Value, last: Size, fits: bool = False) -> Size:
        """An integer scalar as an index, clamped to `0..last`."""
        for scope in self._scopes:
            if (value, last) in scope:
                return cast(Size, scope[value, last])
        symbol = self._counter(last)
        self._block.append(Bind(symbol, self.convert(value, DType.I64), fits))
        self._scopes[-1][value, last] = symbol.expr
        return symbol.expr

    def divide(self, dividend: Size, divisor: Size, last: Size) -> tuple[Size, Size]:
        """Quotient and remainder, where the quotient is known to lie in `0..last`."""
        if isinstance(divisor, int):
            return dividend // divisor, dividend % divisor
        operands = self.index(dividend), self.index(dims.clamp(divisor, 1))
        quotient, rest = (self.apply(code, *operands) for code in (Code.DIV, Code.REM))
        return self.bind(quotient, last, fits=True), self.bind(rest, divisor - 1, fits=True)

    # Memory

    def load(self, array: Array, offset: Size) -> Value:
        lanes = lane_symbol(offset)
        if lanes is None:
            return self._load(array, offset, 1)
        if known := self._scopes[-1].get((array, offset, self._epoch)):
            return cast(Value, known)
        count, stride = lanes.high + 1, dims.coefficient(offset, lanes)
        if stride is None or abs(stride) > 2:
            return self.pack([self.load(array, each) for each in _each_lane(offset, lanes)])
        # One or two whole vectors hold every lane.
        lowest = dims.substitute(offset, {lanes: 0 if stride > 0 else count - 1})
        second = (abs(stride) - 1) * (count - 1)
        parts = [self._load(array, lowest + start, count) for start in sorted({0, second})]
        places = [abs(stride) * each for each in range(count)][:: 1 if stride > 0 else -1]
        return self.shuffle(parts, [p if p < count else count + p - second for p in places])

    def load_word(self, array: Array, offset: Size, lanes: int = 1) -> Value:
        """Four adjacent bytes as an i32, the first lowest, for each lane."""
        key = (array, offset, self._epoch)
        return self._value(Code.LOAD, (), DType.I32, lanes, (array, offset), key)

    def load_square(self, array: Array, offsets: Sequence[Size]) -> None:
        """Prepare the loads at `offsets`, which are adjacent while their lanes are far apart.

        Whole vectors are loaded the other way and transposed, in log(n) rounds of shuffles.
        """
        count, lanes = len(offsets), lane_symbol(offsets[0])
        assert lanes
        rows = [self._load(array, start, count) for start in _each_lane(offsets[0], lanes)]
        for distance, patterns in _transposing_rounds(count):
            pairs = [(n, n + distance) for n in range(count) if not n & distance]
            old, rows = rows, list(rows)
            for first, second in pairs:
                rows[first], rows[second] = (
                    self.shuffle([old[first], old[second]], p) for p in patterns
                )
        for number, offset in enumerate(offsets):
            # The first two rounds leave the two lowest bits of a row's number swapped.
            row = number & ~3 | (number & 1) << 1 | (number & 2) >> 1
            self._scopes[-1][array, offset, self._epoch] = rows[row]

    def store(self, array: Array, offset: Size, value: Value) -> None:
        lanes = lane_symbol(offset)
        self._epoch += 1
        if lanes is None:
            self._block.append(Store(array, offset, value))
        elif dims.coefficient(offset, lanes) == 1:
            first = dims.substitute(offset, {lanes: 0})
            self._block.append(Store(array, first, self.broadcast(value, lanes.high + 1)))
        else:
            for number, each in enumerate(_each_lane(offset, lanes)):
                self.store(array, each, self.shuffle([value], [number % value.lanes]))

    def store_all(self, array: Array, stores: Sequence[tuple[Size, Value]]) -> None:
        """Store in order, but weave two vectors whose lanes alternate into whole ones."""
        waiting = dict(stores)
        for offset, value in stores:
            lanes = lane_symbol(offset)
            if lanes is None or dims.coefficient(offset, lanes) != 2:
                self.store(array, offset, value)
            elif offset in waiting and offset + 1 in waiting:
                count = lanes.high + 1
                pair = [self.broadcast(waiting.pop(offset + n), count) for n in (0, 1)]
                for start in (0, count):
                    places = [n // 2 + n % 2 * count for n in range(start, start + count)]
                    self.store(array, offset - lanes.expr + start, self.shuffle(pair, places))
            elif offset in waiting:
                self.store(array, offset, value)

    def prefetch(self, array: Array, offset: Size, level: int) -> None:
        self._block.append(Prefetch(array, offset, level))

    @contextmanager
    def interleaved(self) -> Iterator[None]:
        """Order the values made here by depth, so that long chains which are independent overlap.

        A core looks only some tens of instructions ahead, which is about one `exp`.
        """
        start = len(self._block)
        yield
        values = [each for each in self._block[start:] if isinstance(each, Value)]
        if start + len(values) == len(self._block):
            # Each value is made as late as its first use allows, to keep few of them live.
            lead = dict.fromkeys(values, 0)
            for value in reversed(values):
                for operand in value.operands:
                    lead[operand] = max(lead.get(operand, 0), lead[value] + 1)
            self._block[start:] = sorted(values, key=lambda value: -lead[value])

    def variable(self, initial: Value) -> Variable:
        variable = Variable(initial.dtype, initial.lanes)
        self.assign(variable, initial)
        return variable

    def assign(self, variable: Variable, value: Value) -> None:
        self._block.append(Assign(variable, self.broadcast(value, variable.lanes)))

    def read(self, variable: Variable) -> Value:
        self._block.append(value := Value(Code.READ, (), variable.dtype, variable.lanes, variable))
        return value

    # Values

    def const(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        return self._constants((number,) * lanes, dtype)

    def index(self, size: Size) -> Value:
        """A size as an i64 value."""
        if isinstance(size, int):
            return self.const(size, DType.I64)
        lanes = lane_symbol(size)
        if lanes is None:
            return self._value(Code.INDEX, (), DType.I64, 1, size)
        stride = dims.coefficient(size, lanes)
        if stride is None or dims.symbols_of(size) == {lanes}:
            return self.pack([self.index(each) for each in _each_lane(size, lanes)])
        ramp = self.index(lanes.expr * stride)
        return self.apply(Code.ADD, self.index(size - lanes.expr * stride), ramp)

    def is_below(self, size: Size, limit: int) -> Value:
        """Whether `size < limit`. Lanes are compared in 32 bits, like the values they select."""
        lanes = lane_symbol(size)
        stride = dims.coefficient(size, lanes) if lanes else None
        if lanes is None or stride is None or abs(stride) > _MAX_NARROW_STRIDE:
            return self.apply(Code.LESS, self.index(size), limit)
        ramp, reach = lanes.expr * stride, abs(stride) * (lanes.high + 1)
        room = self.index(dims.clamp(limit - (size - ramp), -reach, reach))
        steps = self._constants(tuple(range(0, stride * (lanes.high + 1), stride)), DType.I32)
        return self.apply(Code.LESS, steps, self.convert(room, DType.I32))

    def apply(self, code: Code, *operands: Operand) -> Value:
        """A lane-wise operation. Scalars are broadcast and numbers take their neighbours' type."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype, lanes = values[-1].dtype, max(value.lanes for value in values)
        matched = tuple(
            self.broadcast(each, lanes)
            if isinstance(each, Value)
            else self.const(each, dtype, lanes)
            for each in operands
        )
        result = DType.BOOL if code in (Code.LESS, Code.EQUAL) else dtype
        return self._value(code, matched, result, lanes)

    def dot(self, instruction: DotProduct, total: Value, left: Value, right: Value) -> Value:
        return self._value(Code.DOT, (total, left, right), DType.I32, total.lanes, instruction)

    def convert(self, value: Value, dtype: DType, code: Code = Code.CONVERT) -> Value:
        return value if value.dtype is dtype else self._value(code, (value,), dtype, value.lanes)

    def broadcast(self, value: Value, lanes: int) -> Value:
        return value if value.lanes == lanes else self.shuffle([value], [0] * lanes)

    def shuffle(self, values: Sequence[Value], places: Sequence[int]) -> Value:
        first = values[0]
        if list(places) == list(range(first.lanes)):
            return first
        if len(values) == 1 and first.code is Code.CONST:
            return self._constants(tuple(first.attribute[place] for place in places), first.dtype)
        return self._value(Code.SHUFFLE, tuple(values), first.dtype, len(places), tuple(places))

    def pack(self, scalars: Sequence[Value]) -> Value:
        if all(scalar.code is Code.CONST for scalar in scalars):
            return self._constants(tuple(s.attribute[0] for s in scalars), scalars[0].dtype)
        return self._value(Code.PACK, tuple(scalars), scalars[0].dtype, len(scalars))

    def _constants(self, numbers: tuple[float, ...], dtype: DType) -> Value:
        numbers = tuple(map(float if dtype.is_float else int, numbers))
        key = numbers if all(numbers) else repr(numbers)  # 0.0 == -0.0, but not as text.
        return self._value(Code.CONST, (), dtype, len(numbers), numbers, key)

    def _load(self, array: Array, offset: Size, lanes: int) -> Value:
        key = (array, offset, self._epoch)
        return self._value(Code.LOAD, (), array.dtype, lanes, (array, offset), key)

    def _value(
        self,
        code: Code,
        operands: tuple[Value, ...],
        dtype: DType,
        lanes: int,
        attribute: Any = None,
        key: Hashable = None,
    ) -> Value:
        identity = (code, operands, dtype, lanes, attribute if key is None else key)
        for scope in reversed(self._scopes):
            if identity in scope:
                return cast(Value, scope[identity])
        value = self._scopes[-1][identity] = Value(code, operands, dtype, lanes, attribute)
        self._block.append(value)
        return value

    def _counter(self, last: Size) -> Symbol:
        self._symbol_count += 1
        return dims.counter(f"i{self._symbol_count}", last)

    @contextmanager
    def _nested(self, statement: Callable[[Block], Instruction]) -> Iterator[None]:
        outer, self._block = self._block, []
        self._scopes.append({})
        yield
        self._scopes.pop()
        outer.append(statement(tuple(self._block)))
        self._block = outer


def _transposing_rounds(count: int) -> Iterator[tuple[int, list[list[int]]]]:
    """The distance between the rows of a pair, and their two shuffles: each one instruction."""

    def in_groups(size: int, *patterns: Sequence[int]) -> list[list[int]]:
        """Patterns over two groups of `size` lanes, repeated for each group of a vector."""
        starts = range(0, count, size)
        return [
            [s + p + (p >= size) * (count - size) for s in starts for p in each]
            for each in patterns
        ]

    yield 1, in_groups(4, (0, 4, 1, 5), (2, 6, 3, 7))
    for half in (2**power for power in range(1, count.bit_length() - 1)):
        low = [*range(half), *range(2 * half, 3 * half)]
        yield half, in_groups(2 * half, low, [place + half for place in low])


def _each_lane(size: Size, lanes: Symbol) -> list[Size]:
    return [dims.substitute(size, {lanes: number}) for number in range(lanes.high + 1)]
