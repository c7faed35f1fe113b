"""Operators that read or change a shape, and leave the elements in their order."""

from __future__ import annotations

import math
from collections.abc import Sequence

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import (
    Value,
    at_most,
    described,
    equal,
    fixed,
    invalid,
    is_empty,
)
from shapewright.tensor import DType, Tensor, scalar


def reshaped(x: Value, shape: Sequence[Size]) -> Value:
    if is_empty(shape) != x.is_empty or not equal(dims.product(shape), dims.product(x.shape)):
        raise invalid(f"can't reshape {described(x.shape)} to {described(shape)}")
    return Value.empty(shape, x.dtype) if x.is_empty else Value(x.tensor.reshape(shape), x.dtype)


def distinct_axes(x: Value, axes: Sequence[int], added: int = 0) -> list[int]:
    found = [x.axis(axis, added=added) for axis in axes]
    if len(set(found)) < len(found):
        raise invalid(f"the axes {list(axes)} name one twice")
    return found


@operator("Shape", exact=True)
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return Value.of_sizes(x.shape[start:end])


@operator("Size", exact=True)
def size(x: Value) -> Tensor:
    return scalar(dims.product(x.shape), DType.I64)


@operator("Reshape", exact=True)
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes, missing = shape.sizes(), []
    for axis, each in enumerate(sizes):
        if at_most(1, each):
            continue
        sizes[axis] = number = fixed(each)
        if number == 0 and not allowzero:
            sizes[axis] = x.shape[x.axis(axis)]
        elif number == -1:
            missing.append(axis)
    if len(missing) == 1:
        total, rest = dims.product(x.shape), -dims.product(sizes)
        if equal(rest, 0):
            raise invalid("with a size of 0 beside it, -1 could be any size")
        factor = rest if isinstance(rest, int) else math.gcd(*rest.terms.values(), rest.constant)
        quotient = dims.divide_exactly(total, rest // factor)
        sizes[missing[0]] = total // fixed(rest) if quotient is None else quotient // factor
    return reshaped(x, sizes)


@operator("Flatten", exact=True)
def flatten(x: Value, *, axis: int) -> Value:
    axis = axis if axis == x.rank else x.axis(axis)
    return reshaped(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@operator("Unsqueeze", exact=True)
def unsqueeze(x: Value, axes: Value) -> Value:
    given, sizes = axes.ints(), list(x.shape)
    for axis in sorted(distinct_axes(x, given, len(given))):
        sizes.insert(axis, 1)
    return reshaped(x, sizes)


@operator("Squeeze", exact=True)
def squeeze(x: Value, axes: Value | None = None) -> Value:
    if axes is None or axes.is_empty:
        dropped = [axis for axis, each in enumerate(x.shape) if equal(each, 1)]
    else:
        dropped = [x.axis(axis) for axis in axes.ints()]
    if not all(equal(x.shape[axis], 1) for axis in dropped):
        raise invalid(f"can't squeeze the axes {dropped} of {described(x.shape)}")
    return reshaped(x, [each for axis, each in enumerate(x.shape) if axis not in dropped])
