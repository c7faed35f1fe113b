"""Vector operations in the extension that GCC and Clang share.

A C vector has a power of two lanes. The spare ones hold anything, and never reach memory or an
operation that could trap. A vector of bools is a mask of 32-bit lanes, each 0 or -1.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from shapewright.compiler.c.prelude import REALS, SCALAR_TYPES, Prelude, literal
from shapewright.compiler.c.scalars import OPERATORS, WRAPPING, scalar_operation
from shapewright.compiler.loops.statements import Code, Value
from shapewright.ir.nodes import DType

_FRACTION_BITS = {DType.F32: 23, DType.F64: 52}


def lane_of(name: str, vector: Value, place: int) -> str:
    """One lane of a value, which may be a scalar."""
    if vector.lanes == 1:
        return name
    return f"({name}[{place}] != 0)" if vector.dtype is DType.BOOL else f"{name}[{place}]"


class Vectors:
    """Spells the operations on vectors of one lane count. Operands are names, never formulas."""

    def __init__(self, lanes: int, prelude: Prelude) -> None:
        self._lanes = lanes
        self._is_whole = lanes.bit_count() == 1
        self._prelude = prelude

    def type(self, dtype: DType) -> str:
        if dtype in REALS:
            return self._declared(dtype.value, SCALAR_TYPES[dtype], dtype.itemsize)
        return self._integers(4 if dtype is DType.BOOL else dtype.itemsize)

    def pack(self, scalars: Iterable[str], dtype: DType) -> str:
        items = (f"-(int32_t){each}" if dtype is DType.BOOL else each for each in scalars)
        return f"({self.type(dtype)}){{{', '.join(items)}}}"

    def load(self, name: str, dtype: DType, address: str) -> list[str]:
        """Statements that define `name`."""
        if dtype is not DType.BOOL and self._is_whole:
            return [f"{self.type(dtype)} {name} = *(const {self._unaligned(dtype)} *){address};"]
        if dtype is not DType.BOOL:
            return [f"{self.type(dtype)} {name} = {{0}};", self._copy(f"&{name}", address, dtype)]
        mask = self._converted(f"{name}_bytes != 0", self.type(dtype))
        return [
            *self.load(f"{name}_bytes", DType.I8, address),
            f"{self.type(dtype)} {name} = {mask};",
        ]

    def store(self, name: str, dtype: DType, address: str) -> str:
        if dtype is not DType.BOOL and self._is_whole:
            return f"*({self._unaligned(dtype)} *){address} = {name};"
        if dtype is not DType.BOOL:
            return self._copy(address, f"&{name}", dtype)
        bytes_ = f"{self._integers(1)} bytes = {self._converted(f'-{name}', self._integers(1))};"
        return f"{{ {bytes_} {self._copy(address, '&bytes', dtype)} }}"

    def operation(self, value: Value, names: Sequence[str]) -> str:
        code, source, kind = value.code, value.operands[0].dtype, self.type(value.dtype)
        if _is_lane_by_lane(value):
            lanes = ([f"{name}[{place}]" for name in names] for place in range(self._lanes))
            return self.pack(
                (scalar_operation(value, x, self._prelude) for x in lanes), value.dtype
            )
        match code:
            case Code.SELECT:
                width = 4 if value.dtype is DType.BOOL else value.dtype.itemsize
                mask = self._converted(names[0], self._integers(width))
                return self._blend(mask, names[1], names[2], kind, width)
            case Code.FMA:
                return f"{self._prelude.fused_multiply_add(kind)}({', '.join(names)})"
            case Code.DOT:
                unsigned = self._declared("u32", "uint32_t", source.itemsize)
                macro = self._prelude.dot_product(value.attribute, kind, unsigned)
                return f"{macro}({', '.join(names)})"
            case Code.ROUND:
                return self._round(names[0], source)
            case Code.WIDEN:
                return names[1]
            case Code.BITCAST:
                return f"({kind}){names[0]}"
            case Code.CONVERT:
                return self._converted("-" * (source is DType.BOOL) + names[0], kind)
            case Code.LESS | Code.EQUAL:
                return self._converted(f" {OPERATORS[code]} ".join(names), kind)
        if code in WRAPPING and source not in REALS:
            bits = 8 * source.itemsize
            unsigned = self._declared(f"u{bits}", f"uint{bits}_t", source.itemsize)
            first, second = (f"({unsigned}){name}" for name in names)
            if code is Code.SHL:
                second = f"({second} & {bits - 1})"
            return f"({kind})({first} {OPERATORS[code]} {second})"
        if code is Code.SHR:
            return f"{names[0]} >> ({names[1]} & {8 * source.itemsize - 1})"
        return f" {OPERATORS[code]} ".join(names)

    def _round(self, name: str, dtype: DType) -> str:
        """Adding the least float that has no fraction rounds a smaller one, ties to even."""
        kind, bits = self.type(dtype), self._integers(dtype.itemsize)
        whole, width = literal(2.0 ** _FRACTION_BITS[dtype], dtype), 8 * dtype.itemsize
        size = f"({kind})(({bits}){name} & INT{width}_MAX)"
        signed = f"(({bits})({size} + {whole} - {whole}) | (({bits}){name} & INT{width}_MIN))"
        return self._blend(f"({bits})({size} < {whole})", signed, name, kind, dtype.itemsize)

    def _blend(self, mask: str, chosen: str, otherwise: str, kind: str, width: int) -> str:
        bits = self._integers(width)
        return f"({kind})(({mask} & ({bits}){chosen}) | (~{mask} & ({bits}){otherwise}))"

    def _converted(self, text: str, kind: str) -> str:
        return f"__builtin_convertvector({text}, {kind})"

    def _copy(self, target: str, source: str, dtype: DType) -> str:
        self._prelude.include("string.h")
        return f"memcpy({target}, {source}, {self._lanes * dtype.itemsize});"

    def _unaligned(self, dtype: DType) -> str:
        """GCC may split a `memcpy` into narrower moves, but not an access of this type."""
        name = self.type(dtype)
        self._prelude.declare(f"typedef {name} any_{name} __attribute__((aligned(1), may_alias));")
        return f"any_{name}"

    def _integers(self, itemsize: int) -> str:
        return self._declared(f"i{8 * itemsize}", f"int{8 * itemsize}_t", itemsize)

    def _declared(self, prefix: str, element: str, itemsize: int) -> str:
        lanes = 1 << (self._lanes - 1).bit_length()
        name, size = f"{prefix}x{lanes}", lanes * itemsize
        self._prelude.declare(f"typedef {element} {name} __attribute__((vector_size({size})));")
        return name


def _is_lane_by_lane(value: Value) -> bool:
    """Whether the extension lacks the operation, or a spare lane could make it undefined."""
    is_real = value.operands[0].dtype in REALS
    if value.code is Code.CONVERT:
        return is_real and value.dtype not in REALS and value.lanes.bit_count() > 1
    return value.code is Code.SQRT or (value.code in (Code.DIV, Code.REM) and not is_real)
