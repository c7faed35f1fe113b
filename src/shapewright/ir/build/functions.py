"""What a graph takes from outside, and the ops that give it values: calls, scans and composites."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shapewright.dims import Size
from shapewright.ir.build.checks import (
    as_shape,
    describe,
    require_alike,
    require_dtype,
    require_values,
)
from shapewright.ir.build.interning import distinct, interned
from shapewright.ir.build.scalars import ARITHMETIC, INTEGERS, scalar_of
from shapewright.ir.errors import InvalidProgramError, type_error
from shapewright.ir.intervals import interval
from shapewright.ir.limits import MAX_NESTING
from shapewright.ir.nodes import RESULT_TYPES, DType, Node, Op, Type
from shapewright.ir.scans import Scan


def input(name: str, dtype: DType, shape: Iterable[Size]) -> Node:
    """A value that the caller supplies with each call."""
    return interned(Op.INPUT, (), dtype, as_shape(shape), name=name)


def weight(name: str, dtype: DType, shape: Iterable[Size]) -> Node:
    """A value that the caller supplies once."""
    return interned(Op.WEIGHT, (), dtype, as_shape(shape), name=name)


def param(
    slot: int, dtype: DType, shape: Iterable[Size] = (), limits: tuple[int, int] | None = None
) -> Node:
    """What a `call` replaces by its argument number `slot`."""
    shape = as_shape(shape)
    require_dtype("param", dtype, ARITHMETIC)
    if slot < 0:
        raise type_error(f"a slot can't be negative, as {slot} is")
    if len(shape) > 1:
        raise type_error(f"a param has rank 0 or 1, not {len(shape)}")
    if limits is not None:
        require_dtype("a param with limits", dtype, (*INTEGERS, DType.BOOL))
        limits = int(scalar_of(limits[0], dtype)), int(scalar_of(limits[1], dtype))
        if limits[0] > limits[1]:
            raise type_error(f"the lower limit {limits[0]} is above the upper, {limits[1]}")
    return interned(Op.PARAM, (), dtype, shape, slot=slot, limits=limits)


def call(body: Node, arguments: Sequence[Node]) -> Node:
    """`body`, with each of its params replaced by the argument of that slot."""
    require_values(Op.CALL, body, *arguments)
    if any(variable.op is not Op.PARAM for variable in body.free):
        raise InvalidProgramError("E_UIR_CALL", "the body of a call can't depend on a loop")
    filled: dict[int, Node] = {}
    for parameter in sorted(body.free, key=lambda each: each.attrs["slot"]):
        slot = parameter.attrs["slot"]
        if (other := filled.setdefault(slot, parameter)) is not parameter:
            raise InvalidProgramError(
                "E_UIR_CALL",
                f"the body has two different params for slot {slot}",
                related={other: "one is here", parameter: "another is here"},
            )
    for parameter in filled.values():
        _check_argument(parameter, arguments)
    return interned(Op.CALL, (body, *arguments), body.dtype, body.shape)


def _check_argument(parameter: Node, arguments: Sequence[Node]) -> None:
    slot, limits = parameter.attrs["slot"], parameter.attrs["limits"]
    related = {parameter: "the param is declared here"}
    if slot >= len(arguments):
        raise InvalidProgramError("E_UIR_CALL", f"slot {slot} has no argument", related=related)
    argument = arguments[slot]
    if (argument.dtype, argument.shape) != (parameter.dtype, parameter.shape):
        message = f"slot {slot} takes {describe(parameter)}, not {describe(argument)}"
        raise InvalidProgramError("E_UIR_CALL", message, related=related)
    if limits is not None:
        low, high = interval(argument)
        if low < limits[0] or high > limits[1]:
            raise InvalidProgramError(
                "E_UIR_BOUNDS",
                f"argument {slot} lies in [{low}, {high}], outside the limits {parameter.interval}",
                related=related,
                unproved=argument,
            )


def assertion(actual: Node, expected: Node) -> Node:
    """A claim that two values are equal."""
    require_alike(Op.ASSERT, actual, expected)
    return interned(Op.ASSERT, (actual, expected), DType.VOID, ())


def step(length: Size) -> Node:
    """The position in a new scan of `length` steps."""
    return distinct(Op.STEP, (), DType.I64, (), length=as_shape((length,))[0])


def carry(initial: Node, step: Node) -> Node:
    """A new piece of the state of the scan that `step` counts."""
    require_values(Op.CARRY, initial)
    _require_step(step)
    if step in initial.free:
        raise type_error("the initial value of a carry can't depend on its own step")
    return distinct(Op.CARRY, (initial, step), initial.dtype, initial.shape)


def scan(step: Node, emitted: Sequence[Node], updates: Iterable[tuple[Node, Node]] = ()) -> Node:
    """A loop whose results are each of `emitted` stacked over the steps, then each last carry.

    Each (carry, next) pair says how that state moves on.
    """
    _require_step(step)
    require_values(Op.SCAN, *emitted)
    pairs: dict[Node, Node] = {}
    for state, following in updates:
        if state.op is not Op.CARRY or state.operands[1] is not step or state in pairs:
            raise type_error("a scan pairs each carry of its own step, once, with its next value")
        require_alike(Op.SCAN, state, following)
        pairs[state] = following
    types = (
        *((each.dtype, (step.attrs["length"], *each.shape)) for each in emitted),
        *((state.dtype, state.shape) for state in pairs),
    )
    if not types:
        raise type_error("a scan must emit or carry something")
    operands = (step, *emitted, *(each for pair in pairs.items() for each in pair))
    node = interned(Op.SCAN, operands, DType.VOID, (), emits=len(emitted), **{RESULT_TYPES: types})
    if Scan.of(node).depth > MAX_NESTING:
        raise InvalidProgramError("E_RESOURCE", f"scans nest over {MAX_NESTING} deep")
    return node


def _require_step(node: Node) -> None:
    if node.op is not Op.STEP:
        raise type_error(f"expected a step, not {node.op.value}")


def composite(
    name: str,
    operands: Iterable[Node],
    attrs: Mapping[str, Any],
    dtype: DType,
    shape: Iterable[Size],
) -> Node:
    """A named op, whose meaning and checks `shapewright.ir.composites` supplies."""
    operands = tuple(operands)
    require_values(Op.COMPOSITE, *operands)
    return interned(Op.COMPOSITE, operands, dtype, as_shape(shape), **{**attrs, "name": name})


def composite_with_results(
    name: str, operands: Iterable[Node], attrs: Mapping[str, Any], types: Iterable[Type]
) -> Node:
    """A composite with a result of each of `types`."""
    checked = tuple((dtype, as_shape(shape)) for dtype, shape in types)
    return composite(name, operands, {**attrs, RESULT_TYPES: checked}, DType.VOID, ())


def tuple_of(values: Sequence[Node]) -> Node:
    """What can stand in for a node with several results."""
    require_values(Op.TUPLE, *values)
    types = tuple((each.dtype, each.shape) for each in values)
    return interned(Op.TUPLE, tuple(values), DType.VOID, (), **{RESULT_TYPES: types})


def result(node: Node, index: int) -> Node:
    """One of several results. That of a tuple is its operand, so no tuple outlasts a rewrite."""
    if not node.results:
        raise type_error(f"result takes a node with several results, not {describe(node)}")
    if not 0 <= index < len(node.results):
        last = len(node.results) - 1
        raise type_error(f"this {node.op.value} has the results 0 to {last}, and no result {index}")
    if node.op is Op.TUPLE:
        return node.operands[index]
    return interned(Op.RESULT, (node,), *node.results[index], index=index)


def results(node: Node) -> list[Node]:
    """Every result of a node. An ordinary value is its own."""
    return [result(node, index) for index in range(len(node.results))] or [node]
