"""Comparisons, logic and the bit operators."""

from __future__ import annotations

import math

import numpy as np

from shapewright import tensor
from shapewright.importers import floats, integers
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, broadcast, invalid
from shapewright.tensor import DType, Tensor, full, where


def ordered(x: Value) -> Tensor:
    """Numbers that the IR puts in the same order as the elements."""
    if x.dtype == np.uint64:
        return x.tensor ^ integers.TOP_BIT
    return x.tensor.cast(DType.I32) if x.dtype == np.bool_ else x.tensor


@operator("Less", uint64=True)
def is_less(a: Value, b: Value) -> Tensor:
    left, right = broadcast(ordered(a), ordered(b))
    return left < right


@operator("Greater", uint64=True)
def is_greater(a: Value, b: Value) -> Tensor:
    return is_less(b, a)


@operator("LessOrEqual", uint64=True)
def is_at_most(a: Value, b: Value) -> Tensor:
    left, right = broadcast(ordered(a), ordered(b))
    return left <= right


@operator("GreaterOrEqual", uint64=True)
def is_at_least(a: Value, b: Value) -> Tensor:
    return is_at_most(b, a)


@operator("Equal", uint64=True)
def is_equal(a: Value, b: Value) -> Tensor:
    return tensor.equal(*broadcast(a, b))


@operator("IsNaN")
def is_nan(x: Value) -> Tensor:
    return floats.is_nan(x.tensor)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int, detect_positive: int) -> Tensor:
    found = full(x.tensor.shape, False, DType.BOOL)
    found = found | (x.tensor <= -math.inf) if detect_negative else found
    return found | (x.tensor >= math.inf) if detect_positive else found


@operator("Where", exact=True)
def choose(condition: Value, chosen: Value, otherwise: Value) -> Tensor:
    return where(*broadcast(condition, chosen, otherwise))


@operator("Not")
def logical_not(x: Value) -> Tensor:
    return ~x.tensor


@operator("And")
def logical_and(a: Value, b: Value) -> Tensor:
    left, right = broadcast(a, b)
    return left & right


@operator("Or")
def logical_or(a: Value, b: Value) -> Tensor:
    left, right = broadcast(a, b)
    return left | right


@operator("Xor", "BitwiseXor", exact=True)
def exclusive_or(a: Value, b: Value) -> Tensor:
    left, right = broadcast(a, b)
    return left ^ right


@operator("BitwiseNot", uint64=True)
def bitwise_not(x: Value) -> Tensor:
    return x.tensor ^ -1


@operator("BitwiseAnd", exact=True)
def bitwise_and(a: Value, b: Value) -> Tensor:
    return integers.bitwise_and(*broadcast(a, b))


@operator("BitwiseOr", exact=True)
def bitwise_or(a: Value, b: Value) -> Tensor:
    return exclusive_or(a, b) ^ bitwise_and(a, b)


@operator("BitShift", uint64=True)
def bit_shift(x: Value, y: Value, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise invalid(f"there is no direction {direction!r:.60}")
    values, count = broadcast(x, y)
    is_inside = (count >= 0) & (count < 8 * x.dtype.itemsize)
    if direction == "LEFT":
        return where(is_inside, integers.shift_left(values, count), 0)
    shifted = integers.shift_right(values, count, unsigned=x.dtype == np.uint64)
    beyond = 0 if x.dtype.kind == "u" else -(values < 0).cast(values.dtype)
    return where(is_inside, shifted, beyond)
