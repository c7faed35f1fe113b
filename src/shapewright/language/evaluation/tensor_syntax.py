"""Arithmetic on tensors and slices of them, as calls of operators."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr
from shapewright.language.building.values import Tensor, Value, describe
from shapewright.language.evaluation.arithmetic import calculate, is_number, not_fixed
from shapewright.language.syntax.operations import BINARY

# Adds a node: `apply("scale", h, 0.5)`.
Apply = Callable[..., Tensor]

_BETWEEN_TENSORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "@": "matmul"}
_WHOLE = slice(None)


def combine(apply: Apply, operation: ast.operator, left: Value, right: Value) -> Tensor:
    """`left` and `right`, of which at least one is a tensor, joined by `operation`."""
    sign, _ = BINARY[type(operation)]
    if sign not in (*_BETWEEN_TENSORS, "**"):
        fix = "tensors take + - * / ** @"
        raise ShapewrightError("E_SYNTAX", f"{sign} does not apply to a tensor", fix=fix)
    if type(left) is type(right):
        if sign == "**":
            fix = "for a positive base, write exp(b * log(a))"
            raise ShapewrightError("E_SYNTAX", "** takes a tensor and a number", fix=fix)
        return apply(_BETWEEN_TENSORS[sign], left, right)
    tensor, number = (left, right) if type(left) is Tensor else (right, left)
    if isinstance(number, Expr) and sign in ("/", "**"):
        average = "; for an average, write mean(h, dim)" if sign == "/" and tensor is left else ""
        raise not_fixed(number).replace(fix=f"state that size{average}")
    if sign == "@" or not (is_number(number) or isinstance(number, Expr)):
        message = f"cannot apply {sign} to {describe(left)} and {describe(right)}"
        raise ShapewrightError("E_ARGUMENT", message)
    match sign, tensor is left:
        case "+", _:
            return apply("shift", tensor, number)
        case "*", _:
            return apply("scale", tensor, number)
        case "-", True:
            return apply("shift", tensor, -number)
        case "-", False:
            return apply("shift", apply("scale", tensor, -1), number)
        case "**", True:
            return apply("pow", tensor, number)
        case "**", False:
            if number <= 0:
                message = f"the base of a tensor's power must be positive, not {number}"
                raise ShapewrightError("E_ARGUMENT", message)
            return apply("exp", apply("scale", tensor, math.log(number)))
        case "/", True:
            return apply("scale", tensor, calculate(operation, 1, number))
    return apply("scale", apply("pow", tensor, -1), number)


def unchecked_rank(indices: tuple[Value, ...]) -> int | None:
    """The least rank that `indices` need, unless the nodes that `index` adds demand it already."""
    count = sum(item is not ... and item is not None for item in indices)
    # The node for a last index names its axis.
    return count if count > 1 and (count < len(indices) or indices[-1] == _WHOLE) else None


def index(apply: Apply, tensor: Tensor, indices: tuple[Value, ...]) -> Tensor:
    """`tensor[indices]`: a node for each axis that is cut, picked from or added."""
    if (ellipses := sum(item is ... for item in indices)) > 1:
        raise ShapewrightError("E_SYNTAX", "an index can have only one ...")
    split = indices.index(...) if ellipses else len(indices)
    # Axes come and go, so each side is taken from its inner end: no later axis moves.
    steps = [
        (-1 - _axes_among(indices[k + 1 :]), indices[k]) for k in range(split + 1, len(indices))
    ]
    steps += [(_axes_among(indices[:k]), indices[k]) for k in reversed(range(split))]
    result = tensor
    for axis, item in steps:
        if item == _WHOLE:
            continue
        if item is None:
            result = apply("unsqueeze", result, dim=axis)
            continue
        if axis == 0:
            raise ShapewrightError(
                "E_SYNTAX", "the first axis is the batch", fix="keep it whole, as in h[:, 0]"
            )
        if isinstance(item, slice):
            given = {"start": item.start, "stop": item.stop, "step": item.step}
            bounds = {name: value for name, value in given.items() if value is not None}
            result = apply("slice", result, dim=axis, **bounds)
        elif type(item) in (int, Expr):
            result = apply("select", result, dim=axis, index=item)
        else:
            message = f"a tensor is indexed by integers, slices and None, not by {describe(item)}"
            raise ShapewrightError("E_SYNTAX", message)
    return apply("slice", tensor, dim=1) if result is tensor else result


def _axes_among(indices: tuple[Value, ...]) -> int:
    """How many of a tensor's own axes these indices stand for."""
    return sum(item is not None for item in indices)
