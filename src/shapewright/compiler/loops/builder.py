"""Writes loop IR, sharing equal values and turning lane-wise indices into vector accesses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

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

Operand: TypeAlias = Value | float

_LANE = "lane"


def lane(count: int) -> Size:
    """The lane number, as part of an index: using it makes an access `count` lanes wide."""
    return dims.symbol(_LANE, 0, count - 1) if count > 1 else 0


def lane_symbol(size: Size) -> Symbol | None:
    return next((symbol for symbol in dims.symbols_of(size) if symbol.name == _LANE), None)


class Builder:
    """Builds one routine."""

    def __init__(self) -> None:
        self._block: list[Instruction] = []
        self._scopes: list[dict[Hashable, Value]] = [{}]
        self._private: list[Array] = []
        self._symbol_count = 0
        self._task = Symbol("task", 0, 0)
        # Counts stores and loops, past which an earlier load may be stale.
        self._epoch = 0

    def routine(self, arguments: Sequence[Array], iteration: Symbol | None = None) -> Routine:
        return Routine(
            tuple(arguments), tuple(self._private), self._task, iteration, tuple(self._block)
        )

    def tasks(self, count: int) -> Size:
        """Make the routine run `count` times, and return the number of the run."""
        self._task = Symbol("task", 0, count - 1)
        return self._task.expr if count > 1 else 0

    def private(self, dtype: DType, size: int, data: bytes | None = None) -> Array:
        self._private.append(Array(f"local{len(self._private)}", dtype, size, data))
        return self._private[-1]

    # Control

    @contextmanager
    def loop(self, count: int, start: Size = 0, stop: Size | None = None) -> Iterator[Size]:
        """Loop over the part of `0..count-1` that lies in `start..stop-1`."""
        if count == 1 and dims.bounds(start)[1] <= 0 and (stop is None or dims.bounds(stop)[0] > 0):
            yield 0
            return
        symbol = self._symbol(0, count - 1)
        self._epoch += 1
        with self._nested(lambda body: Loop(symbol, start, count if stop is None else stop, body)):
            yield symbol.expr

    @contextmanager
    def within(self, value: Size, low: int, high: int) -> Iterator[Size]:
        """Run only if `low <= value <= high`, and yield the value with that range."""
        least, most = dims.bounds(value)
        if low <= least and most <= high:
            yield value
            return
        symbol = self._symbol(low, high)
        with self._nested(lambda body: Within(symbol, value, body)):
            yield symbol.expr if low < high else low

    def bind(self, value: Value, low: int, high: int) -> Size:
        """An integer scalar as an index, clamped to `low..high`."""
        symbol = self._symbol(low, high)
        self._block.append(Bind(symbol, self.convert(value, DType.I64)))
        return symbol.expr

    # Memory

    def load(self, array: Array, offset: Size) -> Value:
        lanes = lane_symbol(offset)
        if lanes is None:
            return self._load(array, offset, 1)
        count, stride = lanes.high + 1, dims.coefficient(offset, lanes)
        if stride is None or abs(stride) > 2:
            return self.pack([self.load(array, each) for each in _each_lane(offset, lanes)])
        # One or two whole vectors hold every lane.
        lowest = dims.substitute(offset, {lanes: 0 if stride > 0 else count - 1})
        second = (abs(stride) - 1) * (count - 1)
        parts = [self._load(array, lowest + start, count) for start in sorted({0, second})]
        places = [abs(stride) * each for each in range(count)][:: 1 if stride > 0 else -1]
        return self.shuffle(parts, [p if p < count else count + p - second for p in places])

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

    def prefetch(self, array: Array, offset: Size) -> None:
        self._block.append(Prefetch(array, offset))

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
        # Compared as text, because 0.0 == -0.0.
        return self._value(Code.CONST, (), dtype, len(numbers), numbers, key=repr(numbers))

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
                return scope[identity]
        value = self._scopes[-1][identity] = Value(code, operands, dtype, lanes, attribute)
        self._block.append(value)
        return value

    def _symbol(self, low: int, high: int) -> Symbol:
        self._symbol_count += 1
        return Symbol(f"i{self._symbol_count}", low, high)

    @contextmanager
    def _nested(self, statement: Callable[[Block], Instruction]) -> Iterator[None]:
        outer, self._block = self._block, []
        self._scopes.append({})
        yield
        self._scopes.pop()
        outer.append(statement(tuple(self._block)))
        self._block = outer


def _each_lane(size: Size, lanes: Symbol) -> list[Size]:
    return [dims.substitute(size, {lanes: number}) for number in range(lanes.high + 1)]
