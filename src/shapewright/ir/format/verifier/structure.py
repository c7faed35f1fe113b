"""Where params, ranges and steps may be open, and what must be unique or bounded."""

from __future__ import annotations

from collections.abc import Sequence

from shapewright.dims import MAX_SIZE, bounds
from shapewright.ir.accesses import length_of
from shapewright.ir.build import element_count
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.limits import Limits
from shapewright.ir.nodes import EFFECTS, ELEMENTWISE, MEMORY, DType, Node, Op, post_order
from shapewright.ir.scans import Scan

_ANY_SHAPE_IN_LOOPS = MEMORY | EFFECTS | {Op.LOAD, Op.STACK, Op.INDEX}


def check_structure(nodes: Sequence[Node], results: Sequence[Node], limits: Limits) -> None:
    """Check `nodes`, which are in post-order."""
    _check_unique(nodes)
    _check_sizes(nodes, limits)
    _check_bodies(nodes)
    for node in nodes:
        if node.free:
            _check_open_ranges(node)
        if node.op in EFFECTS or node.op is Op.AFTER:
            _check_closed(node, (Op.PARAM, Op.STEP))
        elif node.op is Op.LOAD:
            _check_closed(node, (Op.STEP,))
        elif node.op is Op.SCAN:
            _check_carries(node)
    for node in results:
        _check_closed(node, (Op.PARAM, Op.STEP, Op.RANGE))


def _check_unique(nodes: Sequence[Node]) -> None:
    taken: dict[str, Node] = {}
    for node in nodes:
        if node.op is Op.BUFFER:
            code, key = "E_UIR_MEMORY", f"slot {node.attrs['slot']}"
        elif node.op is Op.INPUT or node.op is Op.WEIGHT:
            code, key = "E_UIR_TYPE", f"the name {node.attrs['name']!r}"
        else:
            continue
        if (first := taken.setdefault(key, node)) is not node:
            raise InvalidProgramError(code, f"{key} is taken", node, related={first: "by this"})


def _check_sizes(nodes: Sequence[Node], limits: Limits) -> None:
    stored = 0
    for node in nodes:
        if node.op is Op.BUFFER or node.op is Op.ALLOC:
            stored += length_of(node) * node.dtype.itemsize
            limits.check("memory_bytes", stored, "the memory up to here", node)
        elif node.shape and node.dtype is not DType.VOID:
            least = bounds(element_count(node.shape))[0] * node.dtype.itemsize
            if node.op is Op.REDUCE or node.op is Op.STAGE:
                limits.check("memory_bytes", least, f"this {node.op.value}", node)
            if least > MAX_SIZE:
                message = "a value must have fewer than 2^63 bytes"
                raise InvalidProgramError("E_RESOURCE", message, node)


def _check_bodies(nodes: Sequence[Node]) -> None:
    calls = {node.operands[0]: node for node in reversed(nodes) if node.op is Op.CALL}
    found: dict[Node, Node] = {}
    for node in post_order(calls):
        inherited = next((found[each] for each in node.operands if each in found), None)
        if memory := node if node.op in MEMORY or node.op is Op.LOAD else inherited:
            found[node] = memory
    for body, call in calls.items():
        if body in found:
            raise InvalidProgramError(
                "E_UIR_CALL",
                "the body of a call can't use memory",
                call,
                related={found[body]: "it uses this"},
                fix="pass the loaded value as an argument",
            )


def _check_open_ranges(node: Node) -> None:
    if node.op in _ANY_SHAPE_IN_LOOPS or (node.op in ELEMENTWISE and not node.shape):
        return
    free = node.operands[0].free if node.op is Op.RANGE else node.free
    if counter := next((each for each in free if each.op is Op.RANGE), None):
        what = f"{node.op.value} of tensors" if node.op in ELEMENTWISE else node.op.value
        what = "the bound of a range" if node.op is Op.RANGE else what
        raise InvalidProgramError(
            "E_UIR_LOOP",
            f"{what} can't depend on an open range",
            node,
            related={counter: "this range is open"},
            fix="inside a loop, use scalar arithmetic, stack, index, loads and stores",
        )


def _check_closed(node: Node, kinds: tuple[Op, ...]) -> None:
    for variable in node.free:
        if variable.op in kinds:
            closer = {Op.PARAM: "a call", Op.STEP: "its scan", Op.RANGE: "its loop"}[variable.op]
            raise InvalidProgramError(
                "E_UIR_CALL" if variable.op is Op.PARAM else "E_UIR_LOOP",
                f"this needs the value of a {variable.op.value} outside {closer}",
                node,
                related={variable: f"the {variable.op.value} is here"},
            )


def _check_carries(node: Node) -> None:
    scan = Scan.of(node)
    for each in scan.body:
        if each.op is Op.CARRY and each not in scan.updates:
            raise InvalidProgramError(
                "E_UIR_LOOP",
                "the scan uses a carry but gives it no next value",
                node,
                related={each: "this carry"},
            )
