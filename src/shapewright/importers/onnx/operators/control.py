"""Operators that choose or repeat a subgraph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ValueInfoProto

from shapewright.importers.loops import Loop, Step
from shapewright.importers.onnx.graphs import Graph, captures
from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Operand, Value, equal, invalid, unsupported
from shapewright.ir.arrays import Array


@operator("Identity", exact=True, sequences=True)
def identity(x: Operand) -> Operand:
    return x


@operator("If", sequences=True)
def if_(condition: Value, *, then_branch: Graph, else_branch: Graph) -> tuple[Operand, ...]:
    return tuple((then_branch if condition.item() else else_branch)({}))


@operator("Loop", exact=True, sequences=True)
def loop(
    count: Value | None = None, condition: Value | None = None, *carries: Operand, body: Graph
) -> tuple[Operand, ...]:
    """The body's condition ends even a loop that is given none: ONNX Script's `break` needs it."""
    if count is None and condition is None and _is_passed_on(body.proto, 0):
        raise invalid("with no count, and no condition in its body, it would never end")
    call, captured = _closed(body)
    kept = [n for n in range(len(carries)) if _is_passed_on(body.proto, 1 + n)]
    changed = [n for n in range(len(carries)) if n not in kept]

    def in_order(states: Sequence[Operand], others: Sequence[Operand]) -> list[Operand]:
        placed = dict(zip(changed, states, strict=False)) | dict(zip(kept, others, strict=False))
        return [placed[n] for n in range(len(carries))]

    def step(position: Value, states: Sequence[Operand], around: Sequence[Operand]) -> Step:
        given = [position, Value.of(True), *in_order(states, around)]
        goes_on, *results = call(given, around[len(kept) :])
        (goes_on,) = _tensors([goes_on])
        emitted = _tensors(results[len(carries) :])
        return Step(goes_on, [results[n] for n in changed], emitted)

    stacks, constants = body.proto.output[1 + len(carries) :], [carries[n] for n in kept]
    repeated = Loop(step, [*constants, *captured], lambda: _no_rows(stacks))
    results = repeated.run(count, condition, [carries[n] for n in changed])
    return *in_order(results, constants), *results[len(changed) :]


def _is_passed_on(body: GraphProto, output: int) -> bool:
    """Whether the body gives it as it came. TensorFlow carries a loop's weights in that way."""
    sources = {
        n.output[0]: n.input[0] for n in body.node if n.op_type == "Identity" and not n.domain
    }
    name = body.output[output].name
    while name in sources:
        name = sources.pop(name)
    return bool(name == body.input[1 + output].name)


@operator("Scan", since=9, exact=True)
def scan(
    *operands: Value,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    if not 1 <= num_scan_inputs <= len(operands):
        raise invalid(f"it can't scan {num_scan_inputs} of {len(operands)} inputs")
    carried, (call, captured) = len(operands) - num_scan_inputs, _closed(body)
    sequences = [
        Value((x.tensor.flip(axis) if is_back else x.tensor).moveaxis(axis, 0), x.dtype)
        for x, axis, is_back in _each(operands[carried:], scan_input_axes, scan_input_directions)
    ]
    stacks = body.proto.output[carried:]
    results = _scan(call, operands[:carried], sequences, captured, lambda: _no_rows(stacks))
    return results[:carried] + [
        Value((x.tensor.flip(0) if is_back else x.tensor).moveaxis(0, axis), x.dtype)
        for x, axis, is_back in _each(results[carried:], scan_output_axes, scan_output_directions)
    ]


@operator("Scan", since=8, exact=True, limits="`sequence_lens` in opset 8")
def batched_scan(
    lengths: Value | None = None,
    *operands: Value,
    body: Graph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Value]:
    if lengths is not None or any(each.is_empty for each in operands):
        raise unsupported("sequence_lens, or an empty input,")

    def one_sample(rows: Sequence[Operand], around: Sequence[Operand]) -> Sequence[Operand]:
        inner = replace(body, around=dict(zip(captures(body.proto), around, strict=True)))
        return scan(
            *_tensors(rows),
            body=inner,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )

    return _scan(one_sample, (), operands, _closed(body)[1], list)


Call = Callable[[Sequence[Operand], Sequence[Operand]], Sequence[Operand]]


def _closed(body: Graph) -> tuple[Call, list[Operand]]:
    """The body as a function of its inputs and of what it uses from around it, and those values."""
    names, inputs = captures(body.proto), [each.name for each in body.proto.input]
    captured, detached = [body.around[name] for name in names], replace(body, around={})

    def call(given: Sequence[Operand], around: Sequence[Operand]) -> Sequence[Operand]:
        if len(given) != len(inputs):
            raise invalid(f"its body takes {len(inputs)} inputs, not {len(given)}")
        return detached(dict(zip([*inputs, *names], [*given, *around], strict=True)))

    return call, captured


def _scan(
    call: Call,
    carries: Sequence[Value],
    sequences: Sequence[Value],
    captured: Sequence[Operand],
    no_rows: Callable[[], Sequence[Array]],
) -> list[Value]:
    length, count = sequences[0].shape[0], len(sequences)
    if not all(equal(each.shape[0], length) for each in sequences):
        raise invalid("its sequences differ in length")

    def step(position: Value, states: Sequence[Operand], around: Sequence[Operand]) -> Step:
        rows = [Value(x.tensor.gather(position.tensor), x.dtype) for x in _tensors(around[:count])]
        results = call([*states, *rows], around[count:])
        return Step(None, results[: len(states)], _tensors(results[len(states) :]))

    given = [*(each.settled() for each in sequences), *captured]
    return _tensors(Loop(step, given, no_rows).run(Value.of_sizes([length]), None, carries))


def _each(
    values: Sequence[Value], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[Value, int, int]]:
    zeros = [0] * len(values)
    return list(zip(values, axes or zeros, directions or zeros, strict=True))


def _tensors(operands: Sequence[Operand]) -> list[Value]:
    values = [each for each in operands if isinstance(each, Value)]
    if len(values) < len(operands):
        raise invalid("its body gives a sequence where a tensor is needed")
    return values


def _no_rows(outputs: Sequence[ValueInfoProto]) -> list[Array]:
    types = [each.type.tensor_type for each in outputs]
    if not all(each.elem_type for each in types):
        raise unsupported("a loop of no steps whose body does not state its outputs' types")
    return [
        np.empty([0, *(max(n.dim_value, 0) for n in each.shape.dim)], dtype_of(each.elem_type))
        for each in types
    ]
