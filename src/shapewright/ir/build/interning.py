"""Hash-consing: creates nodes so that equal nodes are one object."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any

from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.intervals import WHOLE_RANGE, derive_interval
from shapewright.ir.limits import MAX_FREE_VARIABLES, MAX_RANK
from shapewright.ir.nodes import MEMORY, DType, Node, Op, Shape

_NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})
_CLOSED: frozenset[Node] = frozenset()

_live_nodes: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def interned(
    op: Op, operands: tuple[Node, ...], dtype: DType, shape: Shape, /, **attrs: Any
) -> Node:
    """The one node with these parts."""
    key = (op, operands, dtype, shape, attribute_key(attrs) if attrs else ())
    with _lock:
        node = _live_nodes.get(key)
        if node is None:
            node = _live_nodes[key] = distinct(op, operands, dtype, shape, **attrs)
    return node


def distinct(
    op: Op, operands: tuple[Node, ...], dtype: DType, shape: Shape, /, **attrs: Any
) -> Node:
    """A node that equals no other."""
    if len(shape) > MAX_RANK:
        raise InvalidProgramError("E_RESOURCE", f"rank {len(shape)} is above the limit, {MAX_RANK}")
    node = Node(op, operands, dtype, shape, MappingProxyType(attrs) if attrs else _NO_ATTRIBUTES)
    node.free = _free_variables(node)
    if dtype in WHOLE_RANGE:
        node.interval = derive_interval(node)
    if op in MEMORY:
        node.storage = operands[0].storage if operands else node
    return node


def attribute_key(attrs: Mapping[str, Any]) -> Hashable:
    """Equal for the attributes of equal nodes."""
    return tuple([(name, _key(attrs[name])) for name in sorted(attrs)])


def _key(value: Any) -> tuple[Any, ...]:
    """Python calls 0.0, -0.0, 0 and False equal, and NaN unequal to itself; the format does not."""
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return type(value), value.hex() if isinstance(value, float) else value


def _free_variables(node: Node) -> frozenset[Node]:
    op = node.op
    free = frozenset((node,)) if op in (Op.PARAM, Op.RANGE, Op.STEP) else _CLOSED
    for operand in node.operands[1:] if op is Op.CALL else node.operands:
        if not operand.free <= free:
            free = operand.free if free <= operand.free else free | operand.free
    if op is Op.END or op is Op.SCAN:
        return free - {node.operands[-1 if op is Op.END else 0]}
    if len(free) > MAX_FREE_VARIABLES:
        raise InvalidProgramError(
            "E_RESOURCE", f"a value may depend on at most {MAX_FREE_VARIABLES} params and ranges"
        )
    return free
