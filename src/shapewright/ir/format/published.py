"""How each op of the published format is written, in both spellings."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.build.checks import require_alike, require_dtype, require_values
from shapewright.ir.errors import type_error
from shapewright.ir.format.arguments import Arguments
from shapewright.ir.format.files import read_buffer
from shapewright.ir.format.literals import literal_dtype
from shapewright.ir.format.syntax import Brackets
from shapewright.ir.formulas import Term
from shapewright.ir.gradient import gradients
from shapewright.ir.nodes import (
    BINARY,
    ELEMENTWISE,
    EXTENDED_OPS,
    MEMORY,
    DType,
    Node,
    Op,
    post_order,
)
from shapewright.ir.sugar import SUGAR

Reader = Callable[[Arguments], Node]


def read_elementwise(given: Arguments) -> Node:
    """Any elementwise op but the casts."""
    op = Op(given.op)
    return build.elementwise(op, *given.nodes(3 if op is Op.WHERE else 2 if op in BINARY else 1))


def _sugar(given: Arguments) -> Node:
    sugar = SUGAR[given.op]
    operands = given.nodes(sugar.arity)
    if given.op == "matmul":
        require_values(given.op, *operands)
    else:
        require_alike(given.op, *operands)
    for operand in operands:
        require_dtype(given.op, operand.dtype, sugar.dtypes)
    return sugar.meaning(*map(Term, operands)).node


def _const(given: Arguments) -> Node:
    if len(given.operands) != 1:
        raise given.refusal("const takes one literal")
    value = given.literal(given.operands[0])
    dtype = given.take_dtype() if "dtype" in given.attributes else literal_dtype(value)
    if isinstance(value, float) and not dtype.is_float:
        raise type_error(f"a float literal can't become {dtype.value}", "use cast")
    return build.const(value, dtype)


def _reshape(given: Arguments) -> Node:
    shape = given.sizes(given.take_list("shape"))
    return (build.reshape if given.op == "reshape" else build.expand)(given.nodes(1)[0], shape)


def _permute(given: Arguments) -> Node:
    order = given.sizes(given.take_list("order"))
    return build.permute(
        given.nodes(1)[0], [each if isinstance(each, int) else -1 for each in order]
    )


def _pad(given: Arguments) -> Node:
    amounts = given.sizes(given.take_list("pads"))
    (x,) = given.nodes(1)
    if len(amounts) % 2:
        raise type_error("pad needs two amounts for each axis")
    has_value = given.scope.extended and "value" in given.attributes
    value = given.element(given.take("value"), x.dtype) if has_value else 0
    return build.pad(x, zip(amounts[::2], amounts[1::2], strict=True), value)


def _shrink(given: Arguments) -> Node:
    shape = given.sizes(given.take_list("shape"))
    x, *offsets = given.nodes(1, or_more=True)
    if x.op not in MEMORY:
        return build.shrink(x, offsets, shape)
    if len(offsets) != 1:
        raise type_error(f"memory is flat, so a view has one offset, not {len(offsets)}")
    return build.view(x, offsets[0], shape)


def _reduce(given: Arguments) -> Node:
    word = given.take_word("op")
    if word not in ("add", "mul", "max"):
        raise type_error(f"reduce folds with add, mul or max, not {word}")
    block = given.take_integer("block", 0) if given.scope.extended else 0
    return build.reduce(given.nodes(1)[0], Op(word), given.take_integer("pop", 1), block)


def _param(given: Arguments) -> Node:
    dtype, operands = given.take_dtype(), given.operands
    if given.take_word("addrspace", "ALU") != "ALU":
        raise type_error("a param's addrspace must be ALU")
    if len(operands) == 1 and not isinstance(operands[0], Brackets):
        shape = given.sizes(given.take("shape")) if "shape" in given.attributes else []
        return build.param(given.integer(operands[0]), dtype, shape)
    if not 1 <= len(operands) <= 2:
        raise given.refusal("param takes a slot, or a shape and perhaps limits")
    limits = None
    if len(operands) == 2:
        ends = [given.literal(item) for item in given.items(operands[1])]
        fits = [
            end in (0, 1) and type(end) is not float if dtype is DType.BOOL else type(end) is int
            for end in ends
        ]
        if fits != [True, True]:
            raise given.refusal("limits are two integers or bools: [low high]", operands[1])
        limits = int(ends[0]), int(ends[1])
    return build.param(given.take_integer("slot"), dtype, given.sizes(operands[0]), limits)


def _length(given: Arguments) -> int:
    if len(given.operands) != 1:
        raise given.refusal(f"{given.op} takes one operand, its length")
    length = given.integer(given.operands[0])
    if length < 1:
        raise type_error(f"memory needs at least one element, not {length}")
    return length


def _buffer(given: Arguments) -> Node:
    dtype, slot, scope = given.take_dtype(), given.take_integer("slot"), given.scope
    data = file = None
    if "data" in given.attributes or len(given.operands) > 1:
        items = given.items(given.take_list("data"))
        if dtype in (DType.F16, DType.BF16):
            raise type_error(f"{dtype.value} has no literals", "fill the buffer from a url")
        data = np.array([given.element(item, dtype) for item in items], NUMPY_DTYPES[dtype])
    length = _length(given)
    if "url" in given.attributes or "sha256" in given.attributes:
        if data is not None:
            raise given.refusal("a buffer is filled from data or from a url, not both")
        file = given.take_word("url"), given.take_word("sha256")
        scope.file_bytes += length * dtype.itemsize
        scope.limits.check("memory_bytes", scope.file_bytes, "the memory up to here")
        data = read_buffer(scope.folder, *file, length, dtype)
    return build.buffer(length, dtype, slot, data, file)


def _end(given: Arguments) -> Node:
    *effects, counter = given.nodes(2, or_more=True)
    return build.end(effects, counter)


def _mma(given: Arguments) -> Node:
    c, a, b = given.nodes(3)
    return build.mma(c, a, b, *map(given.take_integer, ("lda", "ldb", "ldc")))


def _gradient(given: Arguments) -> Node:
    (y, x), scope = given.nodes(2), given.scope
    scope.differentiated_nodes += len(post_order([y]))
    scope.limits.check("nodes", scope.differentiated_nodes, "expanding the gradients")
    (gradient,) = gradients(y, [x], computed_offsets=scope.extended)
    return gradient if scope.extended else build.rewrite([gradient], _in_one_block)[gradient]


def _in_one_block(node: Node) -> Node | None:
    """The published format adds up a gradient's terms one at a time."""
    if node.op is not Op.REDUCE or not node.attrs["block"]:
        return None
    return build.reduce(node.operands[0], Op.ADD, node.attrs["pop"])


def _first_and_rest(construct: Callable[[Node, list[Node]], Node]) -> Reader:
    def read(given: Arguments) -> Node:
        first, *rest = given.nodes(1, or_more=True)
        return construct(first, rest)

    return read


PUBLISHED: dict[str, Reader] = {
    **{op.value: read_elementwise for op in ELEMENTWISE - EXTENDED_OPS},
    **dict.fromkeys(SUGAR, _sugar),
    "const": _const,
    "cast": lambda given: build.cast(given.nodes(1)[0], given.take_dtype()),
    "bitcast": lambda given: build.bitcast(given.nodes(1)[0], given.take_dtype()),
    "reshape": _reshape,
    "expand": _reshape,
    "permute": _permute,
    "pad": _pad,
    "shrink": _shrink,
    "stack": lambda given: build.stack(given.nodes(1, or_more=True)),
    "index": _first_and_rest(build.index),
    "reduce": _reduce,
    "stage": lambda given: build.stage(*given.nodes(1)),
    "param": _param,
    "call": _first_and_rest(build.call),
    "assert": lambda given: build.assertion(*given.nodes(2)),
    "buffer": _buffer,
    "alloc": lambda given: build.alloc(_length(given), given.take_dtype()),
    "load": lambda given: build.load(*given.nodes(1)),
    "store": lambda given: build.store(*given.nodes(2)),
    "after": lambda given: build.after(*given.nodes(2)),
    "range": lambda given: build.loop_range(given.nodes(1)[0], given.take_word("axis", "loop")),
    "end": _end,
    "mma": _mma,
    "gradient": _gradient,
}
