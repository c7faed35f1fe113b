"""Calls an entry of the table for a node: binds its parameters, and checks what it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from onnx.defs import OpSchema

from shapewright.importers.dtypes import Dtype
from shapewright.importers.onnx.table import Entry, Site
from shapewright.importers.values import NO_ELEMENTS, Operand, Value, invalid, unsupported
from shapewright.ir.nodes import Op, post_order
from shapewright.ir.tensor import Tensor

_PLAIN_TYPES = {f"tensor({name})": np.dtype(name) for name in ("bool", "int32", "int64", "uint8")}


def call(
    entry: Entry,
    site: Site,
    schema: OpSchema | None,
    operands: Sequence[Operand],
    attributes: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> list[Operand]:
    """The node's outputs. `defaults` are the schema's."""
    values = [each for each in operands if isinstance(each, Value)]
    if not entry.sequences and any(isinstance(each, list) for each in operands):
        raise invalid("it takes tensors, not a sequence")
    if not entry.uint64 and any(each.dtype == np.uint64 for each in values):
        raise unsupported("uint64")
    bound = _type_variables(schema, operands) if schema else {}
    positional, named = _arguments(entry, site, operands, attributes, defaults)
    returned = entry.function(*positional, **named)
    results = list(returned) if isinstance(returned, tuple) else [returned]
    if isinstance(returned, list) and not entry.sequences:
        results = returned
    outputs: list[Operand] = []
    for number, is_wanted in enumerate(site.wanted):
        result = results[number] if is_wanted and number < len(results) else None
        if result is None and is_wanted and not entry.sequences:
            raise unsupported(f"its output number {number + 1}")
        if isinstance(result, Tensor):
            dtype = _output_dtype(schema, number, bound)
            result = (
                Value(result, dtype)
                if entry.exact or dtype is None
                else Value.rounded(result, dtype)
            )
        outputs.append(result.settled() if isinstance(result, Value) else result)
    if any(each.is_empty for each in values):
        _require_elements(outputs, values)
    return outputs


def _arguments(
    entry: Entry,
    site: Site,
    operands: Sequence[Operand],
    attributes: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> tuple[list[Operand], dict[str, Any]]:
    given, unused, remaining = {**defaults, **attributes}, dict(attributes), list(operands)
    positional: list[Operand] = []
    named: dict[str, Any] = {}
    for name, parameter in entry.parameters.items():
        unused.pop(name, None)
        is_required = parameter.default is Parameter.empty
        if parameter.kind is Parameter.VAR_POSITIONAL:
            positional += remaining
            remaining = []
        elif parameter.kind is Parameter.VAR_KEYWORD:
            named = given | named
            unused = {}
        elif parameter.kind is not Parameter.KEYWORD_ONLY:
            operand = remaining.pop(0) if remaining else None
            if operand is None and name in given:  # Later opsets made inputs of many attributes.
                operand = _as_value(given.pop(name))
            if operand is None and is_required and not entry.sequences:
                raise invalid(f"it lacks its input {name}")
            positional.append(operand)
        elif name == "node":
            named[name] = site
        elif name in given:
            named[name] = given[name]
        elif is_required:
            raise invalid(f"it lacks its attribute {name}")
    if any(each is not None for each in remaining):
        raise unsupported(f"an input beyond its first {len(positional)}")
    for name, value in unused.items():
        if name not in defaults or not np.array_equal(value, defaults[name]):
            raise unsupported(f"the attribute {name!r:.60}")
    return positional, named


def _as_value(attribute: Any) -> Value:
    array = np.asarray(attribute)
    return Value.of(array, np.float32 if array.size and array.dtype.kind == "f" else np.int64)


def _type_variables(schema: OpSchema, operands: Sequence[Operand]) -> dict[str, Dtype]:
    """The dtype of each of the schema's type variables, which the operands must agree on."""
    bound: dict[str, Dtype] = {}
    formals = schema.inputs
    if len(operands) > schema.max_input:
        raise invalid(f"it takes at most {schema.max_input} inputs, not {len(operands)}")
    for number, operand in enumerate(operands):
        formal = formals[min(number, len(formals) - 1)]
        if not (isinstance(operand, Value) and formal.is_homogeneous):
            continue
        name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(operand.dtype)).lower()
        if f"tensor({name})" not in formal.types:
            raise invalid(f"its input {formal.name} can't be {operand.dtype.name}")
        if (other := bound.setdefault(formal.type_str, operand.dtype)) != operand.dtype:
            raise invalid(f"its input {formal.name} must be {other.name}, not {operand.dtype.name}")
    return bound


def _output_dtype(schema: OpSchema | None, number: int, bound: Mapping[str, Dtype]) -> Dtype | None:
    if schema is None:
        return None
    formal = schema.outputs[min(number, len(schema.outputs) - 1)]
    if formal.type_str in bound:
        return bound[formal.type_str]
    first, *others = formal.types
    return None if others else _PLAIN_TYPES.get(first)


def _require_elements(outputs: Sequence[Operand], operands: Sequence[Value]) -> None:
    """An entry that gave no thought to an empty operand is right only if its results are empty."""
    full = {each.tensor.node for each in operands if not each.is_empty}
    roots = [each.tensor.node for each in outputs if isinstance(each, Value) and not each.is_empty]
    for node in post_order(roots, lambda node: () if node in full else node.operands):
        if node.op is Op.INPUT and node.attrs["name"] == NO_ELEMENTS:
            raise unsupported("an empty input")
