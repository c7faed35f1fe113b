"""The ONNX operators for each primitive of the IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import cast

from shapewright import dims
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.composites import COMPOSITES, arguments, decompose
from shapewright.ir.composites.products import matmul
from shapewright.ir.intervals import interval
from shapewright.ir.nodes import DType, Node, Op
from shapewright.ir.scans import Scan
from shapewright.ir.tensor import Tensor, arange, broadcast_shapes, where
from shapewright.ir.tensor.core import compact_operands
from shapewright.onnx.fused import FUSED
from shapewright.onnx.translation import Translation, Translator
from shapewright.onnx.values import ELEMENT_TYPES, Body, Value, steps_of

_ELEMENTWISE = {
    Op.ADD: "Add",
    Op.MUL: "Mul",
    Op.MAX: "Max",
    Op.CMPLT: "Less",
    Op.XOR: "BitwiseXor",
    Op.MOD: "Mod",
    Op.RECIP: "Reciprocal",
    Op.WHERE: "Where",
    Op.DIVF: "Div",
    Op.SQRTF: "Sqrt",
    Op.EXPF: "Exp",
    Op.LOGF: "Log",
    Op.SINF: "Sin",
    Op.COSF: "Cos",
    Op.TANHF: "Tanh",
    Op.ERFF: "Erf",
}
_LOGICAL = {Op.ADD: "Or", Op.MAX: "Or", Op.MUL: "And", Op.XOR: "Xor"}
_REDUCTIONS = {Op.ADD: "ReduceSum", Op.MUL: "ReduceProd", Op.MAX: "ReduceMax"}


def translate(graph: Translator, node: Node) -> Translation:
    """The rule for any node whose operands have been translated."""
    if node.op in _ELEMENTWISE:
        return _elementwise(graph, node)
    if node.op not in _RULES:
        raise ShapewrightError("E_UNSUPPORTED", f"ONNX cannot express the op {node.op.value}")
    return _RULES[node.op](graph, node)


def _unexpanded(node: Node) -> Node:
    while node.op is Op.EXPAND:
        node = node.operands[0]
    return node


def _elementwise(graph: Translator, node: Node) -> Translation:
    if node.operands[-1].dtype is not DType.BOOL:
        return graph.op(_ELEMENTWISE[node.op], *compact_operands(node, _unexpanded))
    if node.op in _LOGICAL:
        return graph.op(_LOGICAL[node.op], *compact_operands(node, _unexpanded))
    first, *others = map(Tensor, node.operands)
    return ~first & others[0] if node.op is Op.CMPLT else (first & others[0]) | (~first & others[1])


def _floor_divide(graph: Translator, node: Node) -> Translation:
    a, b = compact_operands(node, _unexpanded)
    return graph.op("Div", graph.op("Sub", a, graph.op("Mod", a, b)), b)  # Div truncates.


def _expm1(graph: Translator, node: Node) -> Translation:
    """Near 0, where `exp(x) - 1` cancels, six terms of the series are exact in float32."""
    x = Tensor(node.operands[0])
    series = x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6)))))
    return where(abs(x) < 0.2, series, x.exp() - 1)


def _log1p(graph: Translator, node: Node) -> Translation:
    """The second term makes up for what was rounded off `1 + x`."""
    x = Tensor(node.operands[0])
    rounded = 1 + x
    return rounded.log() + where(abs(x) < 0.5, (x - (rounded - 1)) / rounded, 0)


def _reshape(graph: Translator, node: Node) -> Translation:
    (x,), shape = node.operands, node.shape
    if sum(not isinstance(size, int) for size in shape) == 1:
        shape = tuple(size if isinstance(size, int) else -1 for size in shape)
    return graph.op("Reshape", x, shape, allowzero=int(-1 not in shape))


def _expand(graph: Translator, node: Node) -> Translation:
    (x,) = node.operands
    old = x.shape or (1,) * len(node.shape)
    return graph.op("Expand", x, [1 if a == b else b for a, b in zip(old, node.shape, strict=True)])


def _pad(graph: Translator, node: Node) -> Translation:
    before, after = zip(*node.attrs["pads"], strict=True)
    value = graph.constant(node.attrs["value"], node.dtype)
    return graph.op("Pad", node.operands[0], before + after, value)


def _shrink(graph: Translator, node: Node) -> Translation:
    x, *offsets = node.operands
    value = graph.value(x)
    for axis, (offset, size) in enumerate(zip(offsets, node.shape, strict=True)):
        if size == x.shape[axis]:
            continue
        if offset.op in (Op.CONST, Op.SIZE):
            start = offset.attrs["value" if offset.op is Op.CONST else "size"]
            value = graph.op("Slice", value, [start], [start + size], [axis])
        else:
            first = Tensor(offset).cast(DType.I64).reshape(1)
            value = graph.op("Slice", value, first, graph.op("Add", first, [size]), [axis])
    return value


def _index(graph: Translator, node: Node) -> Translation:
    value = graph.value(node.operands[0])
    for position in node.operands[1:]:
        value = graph.op("Gather", value, position)
    return value


def _gather(graph: Translator, node: Node) -> Translation:
    table, indices = map(Tensor, node.operands)
    if dims.bounds(interval(indices.node)[0])[0] < 0:
        # ONNX would count a negative index from the end. One past the end is an error, as ours is.
        indices = where(indices < 0, table.shape[0], indices)
    return graph.op("Gather", table, indices)


def _window(graph: Translator, node: Node) -> Translation:
    attrs, axis, rank = node.attrs, node.attrs["axis"], len(node.shape)
    starts = arange(node.shape[axis]).unsqueeze(1) * attrs["stride"]
    cells = starts + arange(attrs["size"]).unsqueeze(0) * attrs["dilation"]
    windows = graph.op("Gather", node.operands[0], cells, axis=axis)
    return graph.op("Transpose", windows, perm=[*range(axis + 1), *range(axis + 2, rank), axis + 1])


def _reduce(graph: Translator, node: Node) -> Translation:
    (x,), count = node.operands, node.attrs["pop"]
    if node.attrs["op"] is Op.ADD and (product := _as_matmul(x, count)) is not None:
        return product
    axes = tuple(range(count))
    if x.op is Op.PERMUTE and list(kept := x.attrs["order"][count:]) == sorted(kept):
        x, axes = x.operands[0], x.attrs["order"][:count]
    return graph.op(_REDUCTIONS[node.attrs["op"]], x, axes, keepdims=0)


def _as_matmul(product: Node, count: int) -> Tensor | None:
    """The sum over the leading axes of a product that would be larger than both its factors."""
    if product.op is not Op.MUL or not product.dtype.is_float:
        return None
    shape, (a, b) = product.shape, (Tensor(_unexpanded(each)) for each in product.operands)
    if not (a.shape and b.shape) or broadcast_shapes(a.shape, b.shape) != shape:
        return None
    summed, kept = list(range(count)), range(count, len(shape))
    rows = [axis for axis in kept if b.shape[axis] != shape[axis]]
    columns = [axis for axis in kept if a.shape[axis] != shape[axis]]
    batch = [axis for axis in kept if axis not in rows + columns]
    if not rows + columns:
        return None

    def matrices(x: Tensor, first: list[int], second: list[int], absent: list[int]) -> Tensor:
        moved = x.expand(*shape[:count], *x.shape[count:]).permute(batch + first + second + absent)
        sides = (math.prod(shape[axis] for axis in axes) for axes in (first, second))
        return moved.reshape(*(shape[axis] for axis in batch), *sides)

    result = matmul(matrices(a, rows, summed, columns), matrices(b, summed, columns, rows))
    order = batch + rows + columns
    return result.reshape([shape[axis] for axis in order]).permute([order.index(k) for k in kept])


def _scan(graph: Translator, node: Node) -> Translation:
    scan = Scan.of(node)

    def ports(nodes: Iterable[Node]) -> list[tuple[Value, DType]]:
        return [(graph.value(each), each.dtype) for each in nodes]

    going_on = Value(steps=frozenset([scan.step])), DType.BOOL
    outputs = [going_on, *ports(scan.updates.values()), *ports(scan.emitted)]
    body = Body(scan.step, [*ports([scan.step]), going_on, *ports(scan.updates)], outputs)
    length, always = graph.sizes.scalar(scan.length), graph.constant(True, DType.BOOL)
    inputs = (length, always, *(graph.value(carry.operands[0]) for carry in scan.updates))
    steps = steps_of([*inputs, *(value for value, _ in outputs)]) - {scan.step}
    return Value("Loop", inputs, results=len(node.results), steps=steps, body=body)


def _result(graph: Translator, node: Node) -> Translation:
    (producer,), index = node.operands, node.attrs["index"]
    value = graph.value(producer)
    if value.op is None:  # It is the tuple that a composite decomposes into.
        return cast(Value, value.inputs[index])
    # A Loop gives its last carries before its stacks.
    return value.result((index - producer.attrs.get("emits", 0)) % value.results)


def _composite(graph: Translator, node: Node) -> Translation:
    name = node.attrs["name"]
    if name in FUSED:
        tensors, attributes = arguments(node)
        bound = COMPOSITES[name].bind(*tensors, **attributes)
        if (fused := FUSED[name](graph, *bound.args, **bound.kwargs)) is not None:
            return fused
    return decompose(node)


def _iota(graph: Translator, node: Node) -> Translation:
    return graph.op("Range", *map(graph.sizes.scalar, (0, node.shape[0], 1)))


def _stack(graph: Translator, node: Node) -> Translation:
    return graph.op("Concat", *(graph.op("Unsqueeze", x, [0]) for x in node.operands), axis=0)


def _flip(graph: Translator, node: Node) -> Translation:
    return graph.op("Slice", *node.operands, [-1], [-dims.MAX_SIZE], [node.attrs["axis"]], [-1])


_RULES: dict[Op, Callable[[Translator, Node], Translation]] = {
    Op.DIV: _floor_divide,
    Op.EXPM1F: _expm1,
    Op.LOG1PF: _log1p,
    Op.RESHAPE: _reshape,
    Op.EXPAND: _expand,
    Op.PAD: _pad,
    Op.SHRINK: _shrink,
    Op.INDEX: _index,
    Op.GATHER: _gather,
    Op.WINDOW: _window,
    Op.REDUCE: _reduce,
    Op.SCAN: _scan,
    Op.RESULT: _result,
    Op.COMPOSITE: _composite,
    Op.IOTA: _iota,
    Op.STACK: _stack,
    Op.FLIP: _flip,
    Op.CONST: lambda graph, node: graph.constant(node.attrs["value"], node.dtype),
    Op.SIZE: lambda graph, node: graph.sizes.scalar(node.attrs["size"]),
    Op.CAST: lambda graph, node: graph.op("Cast", *node.operands, to=ELEMENT_TYPES[node.dtype]),
    Op.PERMUTE: lambda graph, node: graph.op("Transpose", *node.operands, perm=node.attrs["order"]),
    Op.CONCAT: lambda graph, node: graph.op("Concat", *node.operands, axis=node.attrs["axis"]),
    Op.DETACH: lambda graph, node: node.operands[0],
    Op.STAGE: lambda graph, node: node.operands[0],
    Op.TUPLE: lambda graph, node: Value(inputs=tuple(map(graph.value, node.operands))),
    Op.STEP: lambda graph, node: Value(steps=frozenset([node])),
    Op.CARRY: lambda graph, node: Value(steps=frozenset(node.operands[1:])),
}
