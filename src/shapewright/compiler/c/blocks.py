"""Writes blocks of loop IR as the statements of one C function."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from shapewright.compiler.c.prelude import SCALAR_TYPES, Prelude, literal
from shapewright.compiler.c.scalars import bare, clamped, index, scalar_operation
from shapewright.compiler.c.vectors import Vectors, lane_of
from shapewright.compiler.loops.statements import (
    Array,
    Assign,
    Bind,
    Block,
    Code,
    Instruction,
    Loop,
    Prefetch,
    Store,
    Value,
    Variable,
    Within,
    last_of,
    walk,
)
from shapewright.dims import Size, Symbol

_LONGEST_FORMULA = 72


class Body:
    """A function's statements. The caller declares the arrays, and names them by `Array.name`.

    A scalar that is used once is written where it is used, unless a statement comes between.
    """

    def __init__(self, prelude: Prelude, index_type: str = "int64_t") -> None:
        self.lines: list[str] = []
        self.symbols: dict[Symbol, str] = {}
        """The C name of each symbol. The caller enters those that come from outside."""
        self.counters: list[Symbol] = []
        """Those of the loops around the next statement."""
        self._prelude, self._index_type = prelude, index_type
        self._depth = 1
        self._numbers = itertools.count()
        self._names: dict[Value | Variable, str] = {}
        self._unwritten: dict[Value, str] = {}
        self._uses: Counter[Value] = Counter()

    def add(self, block: Block) -> None:
        """Append a block, less the values that nothing uses."""
        instructions = list(walk(block))
        for instruction in reversed(instructions):
            if isinstance(instruction, Store | Assign | Bind):
                self._uses[instruction.value] += 1
            elif isinstance(instruction, Value) and self._uses[instruction]:
                self._uses.update(instruction.operands)
        self._block(block)

    def line(self, text: str) -> None:
        """Append a statement, after the values that were computed before it."""
        for value in list(self._unwritten):
            self._define(value, self._unwritten.pop(value))
        self._write(text)

    @contextmanager
    def loop(self, symbol: Symbol, start: str, stop: str, unrolled: bool = False) -> Iterator[None]:
        name = self.symbols[symbol] = self._fresh("i")
        if unrolled:
            self.line("#pragma unroll")
        head = f"for ({self._index_type} {name} = {start}; {name} < {stop}; {name}++) "
        with self._counting(symbol), self._braces(head):
            yield

    @contextmanager
    def iteration(self, symbol: Symbol, which: str, is_nested: bool) -> Iterator[None]:
        """One iteration of a loop whose others run elsewhere, in braces if it `is_nested`."""
        with self._counting(symbol), self._braces("") if is_nested else nullcontext():
            self._bind(symbol, which)
            yield

    def index(self, size: Size) -> str:
        return bare(index(size, self.symbols, self._prelude))

    def function(self, signature: str, declarations: list[str]) -> str:
        """The definition, with `declarations` ahead of the statements."""
        return "\n".join([f"{signature} {{", *(f"  {d}" for d in declarations), *self.lines, "}"])

    def _block(self, block: Block) -> None:
        for instruction in block:
            if not isinstance(instruction, Value):
                self._statement(instruction)
            elif self._uses[instruction]:
                (self._scalar if instruction.lanes == 1 else self._vector)(instruction)

    def _statement(self, statement: Instruction) -> None:
        match statement:
            case Store(array, offset, value) if value.lanes == 1:
                self.line(f"{self._element(array, offset)} = {bare(self._use(value))};")
            case Store(array, offset, value):
                vectors, address = self._vectors(value), f"&{self._element(array, offset)}"
                self.line(vectors.store(self._use(value), value.dtype, address))
            case Assign(variable, value):
                kind = "" if variable in self._names else f"{self._type(value)} "
                name = self._names.get(variable) or self._fresh("r")
                self._names[variable] = name
                self.line(f"{kind}{name} = {bare(self._use(value))};")
            case Prefetch(array, offset):
                # As an integer, since even forming a pointer outside the array is undefined.
                address = f"(uintptr_t){array.name} + ({self.index(offset * array.dtype.itemsize)})"
                hints = f"0, {statement.locality}"
                self.line(f"__builtin_prefetch((const void *)({address}), {hints});")
            case Bind(symbol, value):
                self._bind(
                    symbol, clamped(self._use(value), 0, self.index(last_of(symbol)), self._prelude)
                )
            case Loop(symbol, body=body):
                start, stop = map(self.index, statement.span)
                with self.loop(symbol, start, stop):
                    self._block(body)
            case Within(symbol, position, body):
                name = self._bind(symbol, self.index(position))
                with self._braces(f"if (0 <= {name} && {name} <= {self.index(last_of(symbol))}) "):
                    self._block(body)

    def _scalar(self, value: Value) -> None:
        match value.code:
            case Code.CONST:
                self._names[value] = literal(value.attribute[0], value.dtype)
                return
            case Code.INDEX:
                text = index(value.attribute, self.symbols, self._prelude)
            case Code.READ:
                text = self._names[value.attribute]
            case Code.LOAD if value.dtype is not value.attribute[0].dtype:
                text = f"{self._prelude.word_loader()}(&{self._element(*value.attribute)})"
            case Code.LOAD:
                text = self._element(*value.attribute)
            case Code.SHUFFLE:
                (text,) = self._shuffled(value)
            case Code.PACK:
                text = self._use(value.operands[0])
            case _:
                text = scalar_operation(value, list(map(self._use, value.operands)), self._prelude)
        if self._uses[value] == 1 and len(text) <= _LONGEST_FORMULA:
            self._unwritten[value] = text
        else:
            self._define(value, text)

    def _vector(self, value: Value) -> None:
        vectors, dtype = self._vectors(value), value.dtype
        match value.code:
            case Code.LOAD:
                name = self._names[value] = self._fresh("v")
                self._write(*vectors.load(name, dtype, f"&{self._element(*value.attribute)}"))
                if self._uses[value] > 1:
                    self._write(*self._prelude.hold(name, vectors.type(dtype)))
                return
            case Code.CONST:
                text = vectors.pack((literal(each, dtype) for each in value.attribute), dtype)
            case Code.READ:
                text = self._names[value.attribute]
            case Code.PACK:
                text = vectors.pack(list(map(self._use, value.operands)), dtype)
            case Code.SHUFFLE:
                text = vectors.pack(self._shuffled(value), dtype)
            case _:
                text = vectors.operation(value, list(map(self._use, value.operands)))
        self._define(value, text)

    def _shuffled(self, value: Value) -> list[str]:
        for operand in value.operands:
            if operand in self._unwritten:
                self._define(operand, self._unwritten.pop(operand))
        lanes = [lane_of(self._names[o], o, at) for o in value.operands for at in range(o.lanes)]
        return [lanes[place] for place in value.attribute]

    def _use(self, value: Value) -> str:
        return self._unwritten.pop(value, None) or self._names[value]

    def _define(self, value: Value, text: str) -> None:
        name = self._names[value] = self._fresh("v")
        self._write(f"{self._type(value)} {name} = {bare(text)};")

    def _bind(self, symbol: Symbol, text: str) -> str:
        name = self.symbols[symbol] = self._fresh("i")
        self.line(f"{self._index_type} {name} = {text};")
        return name

    @contextmanager
    def _counting(self, symbol: Symbol) -> Iterator[None]:
        self.counters.append(symbol)
        yield
        self.counters.pop()

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self.line(f"{head}{{")
        self._depth += 1
        yield
        self._depth -= 1
        self._write("}")

    def _element(self, array: Array, offset: Size) -> str:
        return f"{array.name}[{self.index(offset)}]"

    def _vectors(self, value: Value) -> Vectors:
        return Vectors(value.lanes, self._prelude)

    def _type(self, value: Value) -> str:
        if value.lanes == 1:
            return SCALAR_TYPES[value.dtype]
        return self._vectors(value).type(value.dtype)

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def _write(self, *texts: str) -> None:
        self.lines += ("  " * self._depth + text for text in texts)
