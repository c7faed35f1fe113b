"""The ops of the text that stand for others."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from shapewright.ir import build
from shapewright.ir.build.checks import describe
from shapewright.ir.build.scalars import INTEGERS, NUMBERS
from shapewright.ir.errors import type_error
from shapewright.ir.formulas import Term, where
from shapewright.ir.nodes import DType, Op

LN_2 = 0.6931472
LOG2_E = 1.442695


def floor(x: Term) -> Term:
    """Round an f32 down. From 2^23 on it is whole already, and may not fit an i32."""
    big = (x.apply(Op.MAX, -x) < 2.0**23) ^ True
    small = where(big, 0.0, x)
    truncated = small.cast(DType.I32).cast(DType.F32)
    return where(big, x, where(truncated > small, truncated - 1.0, truncated))


def equal(a: Term, b: Term) -> Term:
    """Whether two integers or bools are equal."""
    if a.node.dtype is DType.BOOL:
        return a ^ b ^ True
    return where(a < b, False, where(b < a, False, True))


def _matmul(a: Term, b: Term) -> Term:
    left, right = a.node, b.node
    if len(left.shape) != 2 or len(right.shape) != 2 or left.shape[1] != right.shape[0]:
        raise type_error(
            f"matmul takes [M K] and [K N], not {describe(left)} and {describe(right)}"
        )
    (rows, inner), columns = left.shape, right.shape[1]
    left = build.permute(build.reshape(left, (rows, inner, 1)), (1, 0, 2))
    right = build.reshape(right, (inner, 1, columns))
    factors = (build.expand(each, (inner, rows, columns)) for each in (left, right))
    return Term(build.reduce(build.elementwise(Op.MUL, *factors), Op.ADD))


class Sugar(NamedTuple):
    """How many operands a spelling takes, of which dtypes, and what it stands for."""

    arity: int
    dtypes: tuple[DType, ...]
    meaning: Callable[..., Term]


SUGAR = {
    "neg": Sugar(1, NUMBERS, lambda x: -x),
    "sub": Sugar(2, NUMBERS, lambda a, b: a - b),
    "relu": Sugar(1, NUMBERS, lambda x: x.apply(Op.MAX, 0)),
    "fdiv": Sugar(2, (DType.F32,), lambda a, b: a * b.recip()),
    "exp": Sugar(1, (DType.F32,), lambda x: (x * LOG2_E).apply(Op.EXP2)),
    "log": Sugar(1, (DType.F32,), lambda x: x.apply(Op.LOG2) * LN_2),
    "cmpeq": Sugar(2, (*INTEGERS, DType.BOOL), equal),
    "floor": Sugar(1, (DType.F32,), floor),
    "matmul": Sugar(2, NUMBERS, _matmul),
}
