"""The grammar of the loop IR.

A block lists instructions in order. Every index is a `dims` size, and each statement that binds a
counter keeps it inside the counter's own range by construction. The bounds of an offset are
therefore a proof that its access is in bounds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

from shapewright.dims import Size, Symbol, clamp
from shapewright.ir.nodes import DType


class Code(Enum):
    """What a value computes, lane by lane unless it says otherwise. Integers wrap."""

    __hash__ = object.__hash__  # as for `DType`

    CONST = "const"  # attribute: a tuple with one number per lane
    INDEX = "index"  # attribute: a size; gives an i64 scalar
    LOAD = "load"  # attribute: (array, offset); reads adjacent elements, or bytes as a word
    READ = "read"  # attribute: a variable
    PACK = "pack"  # scalars to a vector
    SHUFFLE = "shuffle"  # attribute: for each lane, a lane of the operands laid end to end
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"  # integers truncate, and the divisor is never 0 or -1
    REM = "rem"  # integers only, as for DIV
    FMA = "fma"  # a*b + c, fused where the machine can
    DOT = "dot"  # attribute: a `DotProduct`, of total, left and right
    SQRT = "sqrt"
    ROUND = "round"  # to the nearest whole float, ties to even
    AND = "and"
    OR = "or"
    XOR = "xor"
    SHL = "shl"  # the count is below the width
    SHR = "shr"  # arithmetic
    LESS = "less"  # signed; false with a NaN
    EQUAL = "equal"  # false with a NaN
    SELECT = "select"
    CONVERT = "convert"  # not to bool; a float becomes an integer only if it fits
    BITCAST = "bitcast"
    WIDEN = "widen"  # a float16, and its float32 by arithmetic, for where no instruction gives it


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    """Flat memory: an argument, a routine's uninitialised scratch, or literal `data`."""

    name: str
    dtype: DType
    size: Size
    data: bytes | None = None
    per_thread: bool = False  # Each thread is given memory of its own for this argument.


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """A register that can be assigned again."""

    dtype: DType
    lanes: int


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A scalar (one lane) or a vector, computed where it stands in its block."""

    code: Code
    operands: tuple[Value, ...] = field(repr=False)  # Shared, so spelling them out may never end.
    dtype: DType
    lanes: int
    attribute: Any = None


@dataclass(frozen=True, slots=True)
class Store:
    """Writes the lanes of `value` to adjacent elements."""

    array: Array
    offset: Size
    value: Value


@dataclass(frozen=True, slots=True)
class Assign:
    variable: Variable
    value: Value


@dataclass(frozen=True, slots=True)
class Prefetch:
    """Asks for a line in L1 or L2. It is only a hint, so it may lie outside the array."""

    array: Array
    offset: Size
    level: int

    @property
    def locality(self) -> int:
        """The level, as LLVM and C compilers count."""
        return 4 - self.level


@dataclass(frozen=True, slots=True)
class Bind:
    """For the rest of the block, `symbol` is the i64 scalar `value`, clamped to its range.

    That range must not be empty where this runs. A value that `fits` lies in it by construction.
    It is still clamped, since the proof rests on that alone, but to either end.
    """

    symbol: Symbol
    value: Value
    fits: bool = False


@dataclass(frozen=True, slots=True)
class Loop:
    """Runs `body` for each value in the symbol's range that also lies in `start..stop-1`."""

    symbol: Symbol
    start: Size
    stop: Size
    body: Block
    unrolled: bool = False

    @property
    def span(self) -> tuple[Size, Size]:
        count = last_of(self.symbol) + 1
        return clamp(self.start, 0), count if self.stop == count else clamp(self.stop, 0, count)


@dataclass(frozen=True, slots=True)
class Within:
    """If `value` lies in the symbol's range, runs `body` with the symbol bound to it."""

    symbol: Symbol
    value: Size
    body: Block


Instruction: TypeAlias = Value | Store | Assign | Prefetch | Bind | Loop | Within
Block: TypeAlias = tuple[Instruction, ...]


@dataclass(frozen=True, slots=True)
class Routine:
    """A body that runs once for each value of `task`, perhaps on several threads at once."""

    arguments: tuple[Array, ...]
    private: tuple[Array, ...]
    task: Symbol
    counters: tuple[Symbol, ...]  # of the scans around it, outermost first
    sizes: tuple[Symbol, ...]  # supplied with each call
    body: Block
    work: Size  # about how many instructions all tasks take
    is_hand_written: bool = False  # If so its loops are scalar, and its arguments never overlap.


def last_of(counter: Symbol) -> Size:
    assert counter.last is not None
    return counter.last


def walk(block: Block) -> Iterator[Instruction]:
    """Every instruction in order, including those in nested blocks."""
    for instruction in block:
        yield instruction
        if isinstance(instruction, Loop | Within):
            yield from walk(instruction.body)
