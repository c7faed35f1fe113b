"""Sequences and optionals. They exist only while tracing, as lists and None."""

from __future__ import annotations

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.importers.loops import MAX_UNROLLED_STEPS
from shapewright.importers.onnx.operators.movement import concat, parts_of
from shapewright.importers.onnx.operators.shapes import squeeze, unsqueeze
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Operand, Value, fixed, invalid


@operator("SequenceEmpty", sequences=True)
def sequence_empty(*, dtype: int = 1) -> list[Value]:
    return []


@operator("SequenceConstruct", exact=True, sequences=True)
def sequence_construct(*parts: Value) -> list[Value]:
    return list(parts)


@operator("SequenceLength", sequences=True)
def sequence_length(sequence: list[Value]) -> Value:
    return Value.of(len(sequence), np.int64)


@operator("SequenceAt", sequences=True)
def sequence_at(sequence: list[Value], position: Value) -> Value:
    return sequence[_place(position, sequence)]


@operator("SequenceInsert", exact=True, sequences=True)
def sequence_insert(sequence: list[Value], x: Value, position: Value | None = None) -> list[Value]:
    place = len(sequence) if position is None else _place(position, sequence, past_end=1)
    return [*sequence[:place], x, *sequence[place:]]


@operator("SequenceErase", sequences=True)
def sequence_erase(sequence: list[Value], position: Value | None = None) -> list[Value]:
    place = _place(position or Value.of(-1), sequence)
    return sequence[:place] + sequence[place + 1 :]


def _place(position: Value, sequence: list[Value], past_end: int = 0) -> int:
    (place,) = position.ints()
    if not -len(sequence) <= place < len(sequence) + past_end:
        raise invalid(f"a sequence of {len(sequence)} has no position {place}")
    return place + len(sequence) if place < 0 else place


@operator("ConcatFromSequence", sequences=True)
def concat_from_sequence(sequence: list[Value], *, axis: int, new_axis: int) -> Value:
    if not sequence:
        raise invalid("the sequence is empty")
    parts = [each.settled() for each in sequence]
    return concat(*(unsqueeze(x, Value.of([axis])) if new_axis else x for x in parts), axis=axis)


@operator("SplitToSequence", exact=True, sequences=True)
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int, keepdims: int
) -> list[Value]:
    """PyTorch unbinds with a `split` of 1, for which ONNX Runtime heeds `keepdims` too."""
    axis, drops_axis = x.axis(axis), False
    if split is not None and split.rank:
        lengths = split.sizes()
    else:
        extent, most = fixed(x.shape[axis]), 1 if split is None else split.item()
        drops_axis = most == 1 and not keepdims
        if most < 1:
            raise invalid(f"can't split into parts of {most}")
        if extent > most * MAX_UNROLLED_STEPS:
            message = f"a sequence may have at most {MAX_UNROLLED_STEPS:,} tensors"
            raise ShapewrightError("E_RESOURCE", message)
        lengths = [min(most, extent - start) for start in range(0, extent, most)]
    parts = parts_of(x, axis, lengths)
    return [squeeze(each, Value.of([axis])) for each in parts] if drops_axis else parts


@operator("Optional", exact=True, sequences=True)
def optional(x: Operand = None, *, type: object = None) -> Operand:
    return x


@operator("OptionalHasElement", exact=True, sequences=True)
def optional_has_element(x: Operand = None) -> Value:
    return Value.of(x is not None)


@operator("OptionalGetElement", exact=True, sequences=True)
def optional_get_element(x: Operand) -> Operand:
    if x is None:
        raise invalid("the optional has no element")
    return x
