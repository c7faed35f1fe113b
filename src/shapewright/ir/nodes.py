"""The IR's one node type, its ops and its dtypes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any, NamedTuple

from shapewright.dims import Size

Shape = tuple[Size, ...]
Scalar = bool | int | float


class DType(Enum):
    """Element types. Those after `VOID` belong to the extended format."""

    BOOL = "bool"
    I8 = "i8"
    I32 = "i32"
    F32 = "f32"
    VOID = "void"
    I64 = "i64"
    F64 = "f64"
    F16 = "f16"  # storage only: moved and cast, like i8
    BF16 = "bf16"  # storage only

    __hash__ = object.__hash__  # Enum's own is written in Python, and every node needs one.

    @property
    def is_integer(self) -> bool:
        return self in (DType.I32, DType.I64, DType.I8)

    @property
    def is_float(self) -> bool:
        return self in (DType.F32, DType.F64, DType.F16, DType.BF16)

    @property
    def itemsize(self) -> int:
        """Bytes that one element takes in memory."""
        return _ITEM_SIZES[self.value]


_ITEM_SIZES = {"bool": 1, "i8": 1, "f16": 2, "bf16": 2, "i32": 4, "f32": 4, "i64": 8, "f64": 8}


Type = tuple[DType, Shape]
RESULT_TYPES = "result types"
"""The attribute of a node with several results. No composite can have one of this name."""


class Op(Enum):
    """Every op, by its spelling. Comments give `operands; attributes`."""

    __hash__ = object.__hash__

    CONST = "const"  # ; value (a scalar)

    ADD = "add"
    MUL = "mul"
    MAX = "max"
    CMPLT = "cmplt"
    XOR = "xor"
    SHL = "shl"
    DIV = "div"
    MOD = "mod"
    RECIP = "recip"
    WHERE = "where"
    CAST = "cast"
    BITCAST = "bitcast"
    DETACH = "detach"
    EXP2 = "exp2"
    LOG2 = "log2"
    SQRT = "sqrt"
    SIN = "sin"

    RESHAPE = "reshape"
    PERMUTE = "permute"  # x; order
    PAD = "pad"  # x; pads (a (before, after) pair per axis), value (non-zero only if extended)
    SHRINK = "shrink"  # x, one scalar offset per axis
    EXPAND = "expand"
    STACK = "stack"
    INDEX = "index"  # x, scalar indices
    REDUCE = "reduce"  # x; op (ADD, MUL or MAX), pop, block (non-zero only if extended)
    STAGE = "stage"

    PARAM = "param"  # ; slot, limits
    CALL = "call"  # body, arguments
    ASSERT = "assert"

    BUFFER = "buffer"  # ; slot, data (an array or None), file (url and sha256, or None)
    ALLOC = "alloc"
    VIEW = "view"  # memory, offset: a `shrink` of memory
    LOAD = "load"
    STORE = "store"
    AFTER = "after"
    RANGE = "range"  # bound; axis
    END = "end"  # effects, range
    MMA = "mma"  # c, a, b; lda, ldb, ldc

    # The extended format.
    INPUT = "input"  # ; name. Supplied with each call
    WEIGHT = "weight"  # ; name. Supplied once, at load, so what follows from it can be folded
    SIZE = "size"  # ; size. A symbolic size as an i64 scalar
    IOTA = "iota"  # 0, 1, 2, ... as a vector of i64
    WINDOW = "window"  # x; axis, size, stride, dilation. Positions stay on `axis`; taps come last
    FLIP = "flip"  # x; axis
    CONCAT = "concat"  # parts; axis
    GATHER = "gather"  # table, indices. `table[indices]`, checked at run time unless proved
    STEP = "step"  # ; length. The i64 position in one scan; each binding is distinct
    CARRY = "carry"  # initial, step. A scan's state at the start of a step; each is distinct
    SCAN = "scan"  # step, `emits` values, (carry, next) pairs; emits. See `scans.Scan`
    TUPLE = "tuple"  # values. Only ever the root of a decomposition
    RESULT = "result"  # a node with several results; index
    DIVF = "divf"  # These are accurate to a few ulp, and named as in C.
    SQRTF = "sqrtf"
    EXPF = "expf"
    EXPM1F = "expm1f"
    LOGF = "logf"
    LOG1PF = "log1pf"
    SINF = "sinf"
    COSF = "cosf"
    TANHF = "tanhf"
    ERFF = "erff"
    COMPOSITE = "composite"  # operands; name, and the composite's own attributes

    def __str__(self) -> str:
        return self.value


ACCURATE_MATH = frozenset(
    {Op.SQRTF, Op.EXPF, Op.EXPM1F, Op.LOGF, Op.LOG1PF, Op.SINF, Op.COSF, Op.TANHF, Op.ERFF}
)
RECIPE_MATH = frozenset({Op.EXP2, Op.LOG2, Op.SQRT, Op.SIN})
BINARY = frozenset({Op.ADD, Op.MUL, Op.MAX, Op.CMPLT, Op.XOR, Op.SHL, Op.DIV, Op.MOD, Op.DIVF})
ELEMENTWISE = (
    BINARY | ACCURATE_MATH | RECIPE_MATH | {Op.RECIP, Op.WHERE, Op.CAST, Op.BITCAST, Op.DETACH}
)
MEMORY = frozenset({Op.BUFFER, Op.ALLOC, Op.VIEW, Op.AFTER})
EFFECTS = frozenset({Op.STORE, Op.MMA, Op.END})
EXTENDED_OPS = frozenset(list(Op)[list(Op).index(Op.INPUT) :])
PUBLISHED_DTYPES = frozenset({DType.BOOL, DType.I8, DType.I32, DType.F32})

# The blocks of a network's sums. Equal terms then add up to within an ulp or two, as the moments of
# nearly flat data must. A matrix product has so many sums in registers that it empties them seldom.
SUM_BLOCK = 16
PRODUCT_BLOCK = 512


class Interval(NamedTuple):
    """An inclusive range of integers. In the extended format its ends may be symbolic."""

    low: Size
    high: Size

    def __str__(self) -> str:
        return f"[{self.low}, {self.high}]"


class Node:
    """An immutable value or effect. Equal nodes are one object, so `is` compares graphs.

    Make nodes with `shapewright.ir.build`, which checks and interns them, and fills in the rest.
    `free` holds the params, ranges and steps that the node depends on and that no call, end or scan
    on the way has closed. `interval` holds every value of an integer or bool node. `storage`
    is the buffer or alloc that a memory node is a view or version of.
    """

    __slots__ = (
        "__weakref__",
        "attrs",
        "dtype",
        "free",
        "interval",
        "op",
        "operands",
        "shape",
        "storage",
    )

    free: frozenset[Node]
    interval: Interval
    storage: Node

    def __init__(
        self,
        op: Op,
        operands: tuple[Node, ...],
        dtype: DType,
        shape: Shape,
        attrs: Mapping[str, Any],
    ) -> None:
        self.op = op
        self.operands = operands
        self.dtype = dtype
        self.shape = shape
        self.attrs = attrs

    @property
    def results(self) -> tuple[Type, ...]:
        """If there are any, the node itself is void, and each is picked by a `result` node."""
        types: tuple[Type, ...] = self.attrs.get(RESULT_TYPES, ())
        return types

    def __repr__(self) -> str:
        return f"<{self.op.value} {self.dtype.value}{list(self.shape)}>"


def composite_name(node: Node) -> str | None:
    """Which composite `node` is, if it is one."""
    return node.attrs["name"] if node.op is Op.COMPOSITE else None


def post_order(
    roots: Iterable[Node], operands: Callable[[Node], Iterable[Node]] = lambda node: node.operands
) -> list[Node]:
    """List each node under `roots` once, after its operands, left to right, without recursion."""
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(operands(root)))]
        while stack:
            node, remaining = stack[-1]
            for operand in remaining:
                if operand not in seen:
                    seen.add(operand)
                    stack.append((operand, iter(operands(operand))))
                    break
            else:
                order.append(node)
                stack.pop()
    return order


def format_shape(shape: Iterable[Size]) -> str:
    """A shape as the text format writes it, such as `[2 3]`."""
    return "[" + " ".join(str(size).replace(" ", "") for size in shape) + "]"
