"""Emits a routine as one LLVM function, in the form that the runtime's driver calls."""

from __future__ import annotations

from collections.abc import Iterator, Set

from shapewright import dims
from shapewright.compiler.llvm.dot_products import emit_dot_product
from shapewright.compiler.llvm.indices import Indices
from shapewright.compiler.llvm.values import constant, operation, stored_dtype, type_name
from shapewright.compiler.llvm.writer import Writer
from shapewright.compiler.loops.statements import (
    Array,
    Assign,
    Bind,
    Block,
    Code,
    Loop,
    Prefetch,
    Routine,
    Store,
    Value,
    Variable,
    Within,
    last_of,
)
from shapewright.dims import Size
from shapewright.ir.nodes import DType
from shapewright.runtime.machine import OPTIMISED
from shapewright.runtime.target import host_features

# `#0` is the host's. Without the second, LLVM halves 512-bit vectors on some Intel CPUs.
_ATTRIBUTES = '#0 "min-legal-vector-width"="512"'
# A loop must not become a call of `memset`, or a table in a section that is not the routine's.
# Without the last, the vectoriser keeps to half of AVX-512's width.
_OWN_LOOPS = f'{OPTIMISED} "no-builtins" "no-jump-tables"="true" "prefer-vector-width"="512"'
_WIDENING_FEATURES = ("f16c", "fp-armv8")


def emit_function(name: str, routine: Routine, features: Set[str] | None = None) -> str:
    """The text of `void name(task, thread, counters, bases, arrays)`, with the data that it needs.

    `bases` starts with the run-time sizes. `arrays` says where in it each argument's address is.
    `features` are those of the machine, if it is not this one.
    """
    return _Function(name, routine, host_features() if features is None else features).text


class _Function:
    def __init__(self, name: str, routine: Routine, features: Set[str]) -> None:
        self._writer, self._features = Writer(), features
        self._emit, self._do = self._writer.emit, self._writer.do
        self._indices = Indices(self._writer, freezes=not routine.is_hand_written)
        self._names: dict[Value | Variable | Array, str] = {}
        symbols = self._indices.names
        symbols[routine.task] = "%task"
        for depth, symbol in enumerate(routine.counters):
            symbols[symbol] = self._word("i64", "%counters", str(depth))
        for position, symbol in enumerate(routine.sizes):
            symbols[symbol] = self._word("i64", "%bases", str(position))
        for position, array in enumerate(routine.arguments):
            place = self._word("i64", "%arrays", str(position))
            place = self._emit(f"add i64 {place}, %thread") if array.per_thread else place
            self._names[array] = self._word("ptr", "%bases", place)
        lines = self._writer.take_lines()
        operands = [f"i64 {each}" for each in symbols.values()]
        operands += [f"ptr noalias {self._names[array]}" for array in routine.arguments]
        before = [line for array in routine.private for line in self._private(name, array)]
        self._block(routine.body)
        body = self._writer.take_lines()
        if routine.is_hand_written:  # Only a parameter can say that nothing overlaps it.
            call = f"void @{name}.loops({', '.join(operands)})"
            before += _definition(f"internal {call} alwaysinline {_ATTRIBUTES} {_OWN_LOOPS}", body)
            body = [f"  call {call}"]
        parameters = "i64 %task, i64 %thread, ptr %counters, ptr %bases, ptr %arrays"
        attributes = f"{_ATTRIBUTES} {_OWN_LOOPS}" if routine.is_hand_written else _ATTRIBUTES
        # A section of its own lets a library leave the routine out.
        header = f'void @{name}({parameters}) {attributes} section ".text.{name}"'
        self.text = "\n".join([*before, *_definition(header, lines + body), ""])

    def _word(self, kind: str, table: str, place: str) -> str:
        return self._emit(
            f"load {kind}, ptr {self._emit(f'getelementptr i64, ptr {table}, i64 {place}')}"
        )

    def _private(self, function: str, array: Array) -> Iterator[str]:
        kind = f"[{array.size * array.dtype.itemsize} x i8]"
        if array.data is None:
            self._names[array] = self._writer.allocate(f"{kind}, align 64")
        else:
            self._names[array] = f"@{function}.{array.name}"
            escaped = "\\" + array.data.hex("\\")
            place = f'section ".rodata.{function}", align 64'
            yield f'{self._names[array]} = private constant {kind} c"{escaped}", {place}'

    def _block(self, block: Block) -> None:
        writer, indices, symbols = self._writer, self._indices, self._indices.names
        for instruction in block:
            match instruction:
                case Value():
                    self._names[instruction] = self._value(instruction)
                case Store(array, offset, value):
                    self._store(array, offset, value)
                case Assign(variable, value):
                    self._do(f"store {self._typed(value)}, ptr {self._slot(variable)}")
                case Prefetch(array, offset):
                    pointer = self._pointer(array, offset)
                    hints = f"i32 0, i32 {instruction.locality}, i32 1"
                    self._do(f"call void @llvm.prefetch.p0(ptr {pointer}, {hints})")
                case Bind(symbol, value, fits=True):
                    symbols[symbol] = indices.unsigned_min(self._names[value], last_of(symbol))
                case Bind(symbol, value):
                    symbols[symbol] = indices.clamp(self._names[value], 0, last_of(symbol))
                case Loop(symbol, body=body, unrolled=unrolled):
                    start, stop = map(indices.value, instruction.span)
                    with writer.loop(start, stop, unrolled) as symbols[symbol]:
                        self._block(body)
                case Within(symbol, value, body):
                    symbols[symbol] = indices.value(value)
                    count = indices.value(dims.clamp(last_of(symbol) + 1, 0))
                    with writer.when(self._emit(f"icmp ult i64 {symbols[symbol]}, {count}")):
                        self._block(body)

    def _value(self, value: Value) -> str:
        kind = type_name(value.dtype, value.lanes)
        match value.code:
            case Code.CONST:
                return constant(value.attribute, value.dtype)
            case Code.INDEX:
                return self._indices.value(value.attribute)
            case Code.READ:
                return self._emit(f"load {kind}, ptr {self._slot(value.attribute)}")
            case Code.LOAD:
                stored = type_name(stored_dtype(value.dtype), value.lanes)
                loaded = self._emit(
                    f"load {stored}, ptr {self._pointer(*value.attribute)}, align 1"
                )
                if value.dtype is DType.BOOL:
                    return self._emit(f"icmp ne {stored} {loaded}, zeroinitializer")
                return loaded
            case Code.PACK:
                vector = "poison"
                for place, scalar in enumerate(map(self._typed, value.operands)):
                    vector = self._emit(f"insertelement {kind} {vector}, {scalar}, i32 {place}")
                return vector
            case Code.SHUFFLE:
                return self._shuffle(value)
            case Code.DOT:
                names = (self._names[each] for each in value.operands)
                return emit_dot_product(self._emit, value.attribute, self._features, *names)
            case Code.WIDEN:
                return self._widened(*value.operands)
            case Code.SELECT if _is_broadcast(value.operands[0]):
                # A mask would be rebuilt each time, and could turn a store into a slow masked one.
                operands = (value.operands[0].operands[0], *value.operands[1:])
                return self._emit(f"select {', '.join(map(self._typed, operands))}")
        return self._emit(operation(value, [self._names[each] for each in value.operands]))

    def _widened(self, half: Value, computed: Value) -> str:
        if self._features.isdisjoint(_WIDENING_FEATURES):  # LLVM would call a library.
            return self._names[computed]
        kind = "half" if half.lanes == 1 else f"<{half.lanes} x half>"
        real = self._emit(f"bitcast {self._typed(half)} to {kind}")
        return self._emit(f"fpext {kind} {real} to {type_name(computed.dtype, computed.lanes)}")

    def _shuffle(self, value: Value) -> str:
        source, *others = value.operands
        first, kind = self._typed(source), type_name(source.dtype, source.lanes)
        if value.lanes == 1:
            return self._emit(f"extractelement {first}, i32 {value.attribute[0]}")
        if source.lanes == 1:
            kind = type_name(value.dtype, value.lanes)
            first = f"{kind} {self._emit(f'insertelement {kind} poison, {first}, i32 0')}"
        second = self._typed(others[0]) if others else f"{kind} poison"
        places = constant(value.attribute, DType.I32)
        return self._emit(f"shufflevector {first}, {second}, <{value.lanes} x i32> {places}")

    def _store(self, array: Array, offset: Size, value: Value) -> None:
        typed = self._typed(value)
        if value.dtype is DType.BOOL:
            stored = type_name(DType.I8, value.lanes)
            typed = f"{stored} {self._emit(f'zext {typed} to {stored}')}"
        self._do(f"store {typed}, ptr {self._pointer(array, offset)}, align 1")

    def _pointer(self, array: Array, offset: Size) -> str:
        return self._indices.pointer(
            self._names[array], type_name(stored_dtype(array.dtype)), offset
        )

    def _slot(self, variable: Variable) -> str:
        if variable not in self._names:
            self._names[variable] = self._writer.allocate(type_name(variable.dtype, variable.lanes))
        return self._names[variable]

    def _typed(self, value: Value) -> str:
        return f"{type_name(value.dtype, value.lanes)} {self._names[value]}"


def _definition(header: str, lines: list[str]) -> list[str]:
    return [f"define {header} {{", *lines, "  ret void", "}"]


def _is_broadcast(value: Value) -> bool:
    return value.code is Code.SHUFFLE and value.operands[0].lanes == 1
