"""GELU and SiLU: `x` times a gate that is a curve of a polynomial in `x`. And the hard gates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from shapewright.importers.raising.polynomials import (
    is_arithmetic,
    is_close,
    monomial,
    number,
    polynomial,
    reached,
)
from shapewright.ir.composites.activations import gelu, gelu_tanh, silu
from shapewright.ir.nodes import DType, Node, Op, composite_name
from shapewright.ir.tensor import Tensor


class _Form(NamedTuple):
    """`x * (offset + slope * curve(u))`, where `u` has these coefficients of `x`, by power."""

    activation: Callable[[Tensor], Tensor]
    argument: dict[int, float]
    offset: float
    slope: float


_TANH_SLOPE = math.sqrt(2 / math.pi)
_FORMS: dict[Op | str, list[_Form]] = {
    # TensorFlow's is by erfc(-u), which is 1 - erf(-u).
    Op.ERFF: [_Form(gelu, {1: sign * math.sqrt(0.5)}, 0.5, sign * 0.5) for sign in (1, -1)],
    Op.TANHF: [_Form(gelu_tanh, {1: _TANH_SLOPE, 3: 0.044715 * _TANH_SLOPE}, 0.5, 0.5)],
    "sigmoid": [_Form(silu, {1: 1}, 0, 1)],
}


def raised_activation(root: Node) -> Node | None:
    if not is_arithmetic(root):
        return None
    for curve in reached(root):
        for form in _FORMS.get(composite_name(curve) or curve.op, ()):
            for x in reached(curve.operands[0]):
                if x.shape == root.shape and _fits(form, root, curve, x):
                    return form.activation(Tensor(x)).node
    return None


def raised_hard_gate(root: Node) -> Node | None:
    """Paddle's and TensorFlow's hardswish divide by 6, which takes as long as 30 multiply-adds.

    Other quotients stay, since they may be meant to come out whole.
    """
    if root.op is not Op.DIVF or root.dtype is not DType.F32 or number(root.operands[1]) != 6:
        return None
    dividend = root.operands[0]
    factors = dividend.operands if dividend.op is Op.MUL else [dividend]
    if not any(each.op is Op.WHERE and number(each.operands[1]) == 6 for each in factors):
        return None
    return (Tensor(dividend) * (1 / 6)).node


def _fits(form: _Form, root: Node, curve: Node, x: Node) -> bool:
    argument = {monomial((x, power)): factor for power, factor in form.argument.items()}
    if not is_close(polynomial(curve.operands[0], [x]), argument, root.dtype):
        return False
    whole = {monomial(x, curve): form.slope} | ({monomial(x): form.offset} if form.offset else {})
    return is_close(polynomial(root, [x, curve]), whole, root.dtype)
