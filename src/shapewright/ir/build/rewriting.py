"""Makes a graph from another, node by node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from shapewright.dims import Expr, Size
from shapewright.ir.build import functions, memory, scalars, tensors
from shapewright.ir.build.interning import distinct
from shapewright.ir.nodes import ELEMENTWISE, RESULT_TYPES, Node, Op, Shape, post_order


def rebuild(node: Node, operands: Sequence[Node]) -> Node:
    """`node` with other operands, checked afresh. With the same operands it is `node` itself."""
    if tuple(operands) == node.operands:
        return node
    return _construct(node, operands, node.shape, node.attrs)


def resize(node: Node, operands: Sequence[Node], change: Callable[[Size], Size]) -> Node:
    """As `rebuild`, with `change` applied to each symbolic size in the shape and attributes."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Expr) else value

    shape = changed(node.shape)
    attrs = {name: changed(value) for name, value in node.attrs.items()}
    if node.op is Op.BUFFER or (shape == node.shape and attrs == node.attrs):
        return rebuild(node, operands)
    return _construct(node, operands, shape, attrs)


def rewrite(roots: Iterable[Node], rule: Callable[[Node], Node | None]) -> dict[Node, Node]:
    """Map each node under `roots` to its replacement, working up from the leaves.

    `rule` sees a node whose operands are already replaced, and returns None to keep it.
    """
    replaced: dict[Node, Node] = {}
    for node in post_order(roots):
        rebuilt = rebuild(node, [replaced[operand] for operand in node.operands])
        replaced[node] = rule(rebuilt) or rebuilt
    return replaced


def substitute(root: Node, replaced: dict[Node, Node]) -> Node:
    """`root`, rebuilt over the replacements in `replaced`, which gains those made on the way."""
    for node in post_order([root], lambda each: () if each in replaced else each.operands):
        if node not in replaced:
            replaced[node] = rebuild(node, [replaced[operand] for operand in node.operands])
    return replaced[root]


def _construct(
    node: Node, operands: Sequence[Node], shape: Shape, attrs: Mapping[str, Any]
) -> Node:
    match node.op:
        case Op.CAST:
            return scalars.cast(operands[0], node.dtype)
        case Op.BITCAST:
            return scalars.bitcast(operands[0], node.dtype)
        case op if op in ELEMENTWISE:
            return scalars.elementwise(op, *operands)
        case Op.RESHAPE | Op.EXPAND:
            return _PLAIN[node.op](*operands, shape)
        case Op.SHRINK:
            return tensors.shrink(operands[0], operands[1:], shape)
        case Op.VIEW:
            return memory.view(operands[0], operands[1], shape)
        case Op.STACK | Op.CONCAT:
            return _PLAIN[node.op](operands, **attrs)
        case Op.INDEX | Op.CALL:
            return _PLAIN[node.op](operands[0], operands[1:])
        case Op.INPUT | Op.WEIGHT | Op.PARAM:
            return _PLAIN[node.op](dtype=node.dtype, shape=shape, **attrs)
        case Op.SIZE:
            return scalars.size(attrs["size"])
        case Op.IOTA:
            return tensors.iota(shape[0])
        case Op.LOAD:
            # Loads that have become equal may have been placed apart, so they must not merge.
            return distinct(Op.LOAD, tuple(operands), node.dtype, shape)
        case Op.END:
            return memory.end(operands[:-1], operands[-1])
        case Op.SCAN:
            emitted, pairs = operands[1 : 1 + attrs["emits"]], operands[1 + attrs["emits"] :]
            return functions.scan(operands[0], emitted, zip(pairs[::2], pairs[1::2], strict=True))
        case Op.TUPLE:
            return functions.tuple_of(operands)
        case Op.COMPOSITE if node.results:
            types = attrs[RESULT_TYPES]
            return functions.composite_with_results(attrs["name"], operands, attrs, types)
        case Op.COMPOSITE:
            return functions.composite(attrs["name"], operands, attrs, node.dtype, shape)
    return _PLAIN[node.op](*operands, **attrs)


_PLAIN: dict[Op, Callable[..., Node]] = {
    Op.RESHAPE: tensors.reshape,
    Op.EXPAND: tensors.expand,
    Op.PERMUTE: tensors.permute,
    Op.PAD: tensors.pad,
    Op.STACK: tensors.stack,
    Op.INDEX: tensors.index,
    Op.REDUCE: tensors.reduce,
    Op.STAGE: tensors.stage,
    Op.WINDOW: tensors.window,
    Op.FLIP: tensors.flip,
    Op.CONCAT: tensors.concat,
    Op.GATHER: tensors.gather,
    Op.INPUT: functions.input,
    Op.WEIGHT: functions.weight,
    Op.PARAM: functions.param,
    Op.CALL: functions.call,
    Op.ASSERT: functions.assertion,
    Op.STEP: functions.step,
    Op.CARRY: functions.carry,
    Op.RESULT: functions.result,
    Op.STORE: memory.store,
    Op.AFTER: memory.after,
    Op.RANGE: memory.loop_range,
    Op.MMA: memory.mma,
}
