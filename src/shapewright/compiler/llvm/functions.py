"""Emits a routine as one LLVM function, in the form that the runtime's driver calls."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from shapewright import dims
from shapewright.compiler.llvm.values import constant, operation, stored_dtype, type_name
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
from shapewright.dims import Atom, Clamp, Expr, Quotient, Size, Symbol
from shapewright.ir.nodes import DType

# Without the second, LLVM halves 512-bit vectors on some Intel CPUs.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "probe-stack"="inline-asm"'


def emit_function(name: str, routine: Routine) -> str:
    """The text of `void name(task, thread, iteration, bases, arrays)`, with the data that it needs.

    `bases` starts with the run-time sizes, and `arrays` says where in it each argument's address is.
    """
    return _Function(name, routine).text


class _Function:
    def __init__(self, name: str, routine: Routine) -> None:
        self._lines: list[str] = []
        self._entry: list[str] = []
        self._count = 0
        self._names: dict[Value | Variable | Array | Symbol, str] = {routine.task: "%task"}
        self._depths: dict[Symbol, int] = {}
        self._indices: ChainMap[Hashable, str] = ChainMap()
        if routine.iteration:
            self._names[routine.iteration] = "%iteration"
        for position, symbol in enumerate(routine.sizes):
            self._names[symbol] = self._word("i64", "%bases", str(position))
        for position, array in enumerate(routine.arguments):
            place = self._word("i64", "%arrays", str(position))
            place = self._emit(f"add i64 {place}, %thread") if array.per_thread else place
            self._names[array] = self._word("ptr", "%bases", place)
        data = [line for array in routine.private for line in self._private(name, array)]
        self._block(routine.body)
        parameters = "i64 %task, i64 %thread, i64 %iteration, ptr %bases, ptr %arrays"
        header = f"define void @{name}({parameters}) {_ATTRIBUTES} {{"
        self.text = "\n".join([*data, header, *self._entry, *self._lines, "  ret void", "}", ""])

    def _word(self, kind: str, table: str, place: str) -> str:
        return self._emit(
            f"load {kind}, ptr {self._emit(f'getelementptr i64, ptr {table}, i64 {place}')}"
        )

    def _private(self, function: str, array: Array) -> Iterator[str]:
        kind = f"[{array.size * array.dtype.itemsize} x i8]"
        if array.data is None:
            self._names[array] = self._allocate(f"{kind}, align 64")
        else:
            self._names[array] = f"@{function}.{array.name}"
            escaped = "\\" + array.data.hex("\\")
            yield f'{self._names[array]} = private constant {kind} c"{escaped}", align 64'

    def _block(self, block: Block) -> None:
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
                    self._do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")
                case Bind(symbol, value):
                    self._bind(symbol, self._clamp(self._names[value], 0, last_of(symbol)))
                case Loop():
                    self._loop(instruction)
                case Within(symbol, value, body):
                    self._bind(symbol, self._index(value))
                    count = self._index(dims.clamp(last_of(symbol) + 1, 0))
                    with self._when(f"icmp ult i64 {self._names[symbol]}, {count}"):
                        self._block(body)

    def _loop(self, loop: Loop) -> None:
        symbol = loop.symbol
        start, stop = map(self._index, loop.span)
        counter, head, done = self._allocate("i64"), self._label(), self._label()
        self._do(f"store i64 {start}, ptr {counter}")
        with self._when(f"icmp slt i64 {start}, {stop}"):
            self._do(f"br label %{head}\n{head}:")
            self._bind(symbol, self._emit(f"load i64, ptr {counter}"))
            self._block(loop.body)
            following = self._emit(f"add nsw i64 {self._names[symbol]}, 1")
            self._do(f"store i64 {following}, ptr {counter}")
            more = self._emit(f"icmp ne i64 {following}, {stop}")
            self._do(f"br i1 {more}, label %{head}, label %{done}\n{done}:")

    @contextmanager
    def _when(self, comparison: str) -> Iterator[None]:
        then, done = self._label(), self._label()
        self._do(f"br i1 {self._emit(comparison)}, label %{then}, label %{done}\n{then}:")
        self._indices = self._indices.new_child()
        yield
        self._indices = self._indices.parents
        self._do(f"br label %{done}\n{done}:")

    def _value(self, value: Value) -> str:
        kind = type_name(value.dtype, value.lanes)
        match value.code:
            case Code.CONST:
                return constant(value.attribute, value.dtype)
            case Code.INDEX:
                return self._index(value.attribute)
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
        return self._emit(operation(value, [self._names[each] for each in value.operands]))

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
        # One step for each loop, so that an inner loop adds only its own term to a fixed pointer.
        # The constant comes last, and folds into the instruction's displacement.
        pointer = self._names[array]
        for term in self._terms(offset):
            kind = type_name(stored_dtype(array.dtype))
            pointer = self._shared(f"getelementptr {kind}, ptr {pointer}, i64 {term}")
        return pointer

    def _index(self, size: Size) -> str:
        if size not in self._indices:
            total, *others = self._terms(size) or ["0"]
            for term in others:
                total = self._shared(f"add i64 {total}, {term}")
            self._indices[size] = total
        return self._indices[size]

    def _terms(self, size: Size) -> list[str]:
        """Outer loops' terms come first, so that their partial sums can be hoisted."""
        if isinstance(size, int):
            return [str(size)] * bool(size)
        groups = dims.by_counters(size - size.constant)
        fixed = groups.pop(())
        terms = [
            self._product(*term)
            for term in (fixed.terms.items() if isinstance(fixed, Expr) else ())
        ]
        for atoms in sorted(groups, key=self._depth):
            terms.append(self._product(atoms, self._index(groups[atoms])))
        return terms + self._terms(size.constant)

    def _product(self, atoms: tuple[Atom, ...], factor: int | str) -> str:
        product, *others = map(self._atom, atoms)
        for other in others + [str(factor)] * (str(factor) != "1"):
            product = self._shared(f"mul i64 {product}, {other}")
        return product

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self._names[atom]
        if isinstance(atom, Clamp):
            return self._clamp(self._index(atom.value), atom.low, atom.high)
        # Unsigned division floors once the dividend has been lifted clear of zero.
        lift = max(0, -(dims.bounds(atom.dividend)[0] // atom.divisor))
        dividend = self._index(atom.dividend + lift * atom.divisor)
        if not isinstance(atom, Quotient):
            return self._shared(f"urem i64 {dividend}, {atom.divisor}")
        quotient = self._shared(f"udiv i64 {dividend}, {atom.divisor}")
        return self._shared(f"sub i64 {quotient}, {lift}") if lift else quotient

    def _clamp(self, name: str, low: int, high: Size) -> str:
        if high != dims.MAX_SIZE:
            name = self._shared(f"call i64 @llvm.smin.i64(i64 {name}, i64 {self._index(high)})")
        return self._shared(f"call i64 @llvm.smax.i64(i64 {name}, i64 {low})")

    def _depth(self, monomial: tuple[Atom, ...]) -> int:
        return max(self._depths.get(s, 0) for s in dims.symbols_of(Expr({monomial: 1}, 0)))

    def _bind(self, symbol: Symbol, name: str) -> None:
        self._names[symbol] = name
        self._depths[symbol] = self._count

    def _slot(self, variable: Variable) -> str:
        if variable not in self._names:
            self._names[variable] = self._allocate(type_name(variable.dtype, variable.lanes))
        return self._names[variable]

    def _typed(self, value: Value) -> str:
        return f"{type_name(value.dtype, value.lanes)} {self._names[value]}"

    def _label(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _allocate(self, kind: str) -> str:
        name = f"%{self._label()}"
        self._entry.append(f"  {name} = alloca {kind}")
        return name

    def _shared(self, text: str) -> str:
        if text not in self._indices:
            self._indices[text] = self._emit(text)
        return self._indices[text]

    def _emit(self, text: str) -> str:
        name = f"%{self._label()}"
        self._do(f"{name} = {text}")
        return name

    def _do(self, text: str) -> None:
        self._lines.append(f"  {text}")
