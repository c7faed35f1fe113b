"""The three linear steps of Toom-Cook filtering, as formulas.

The points are pairs `±p`, then 0 if their number is even, then infinity. A pair shares its even
and odd sums, which nearly halves the work.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from shapewright.compiler.kernels.formulas import Constant, Formula, apply
from shapewright.ir.nodes import DType, Op

# By the number of pairs. Points near 1 and near each other's reciprocals lose the fewest bits.
_PAIRS = {1: (1.0,), 2: (0.625, 1.5), 3: (0.5, 1.0, 2.0)}


def spread(values: Sequence[Formula]) -> list[Formula]:
    """For each point, `values` weighted by the polynomial that vanishes at all the others."""
    pairs, zero = _points(len(values))
    roots = _roots(len(values))
    result = []
    for p in pairs:
        shared = _with_roots(*(root for root in roots if abs(root) != p))
        lower, upper = (
            _dot(zip(shared, values, strict=False)),
            _dot(zip(shared, values[1:], strict=False)),
        )
        result += [_dot([(1, upper), (sign * p, lower)]) for sign in (1, -1)]
    for vanishing in [[root for root in roots if root]] * zero + [roots]:
        result.append(_dot(zip(_with_roots(*vanishing), values, strict=False)))
    return result


def evaluate(taps: Sequence[Formula], count: int) -> list[Formula]:
    """The polynomial of `taps` at each point, over the factor that `spread` leaves in."""
    roots = _roots(count)
    scales = [math.prod(p - other for other in roots if other != p) for p in roots]
    values = [
        _dot((p**power / scale, tap) for power, tap in enumerate(taps))
        for p, scale in zip(roots, scales, strict=True)
    ]
    return [*values, taps[-1]]


def interpolate(products: Sequence[Formula], count: int) -> list[Formula]:
    """The outputs, from the product of `spread` and `evaluate` at each point."""
    pairs, zero = _points(len(products))
    by_parity = [
        [_dot([(1, products[2 * n]), (sign, products[2 * n + 1])]) for n in range(len(pairs))]
        for sign in (1, -1)
    ]
    return [
        _dot(
            [
                *((p**power, each) for p, each in zip(pairs, by_parity[power % 2], strict=True)),
                (zero and power == 0, products[-2]),
                (power == count - 1, products[-1]),
            ]
        )
        for power in range(count)
    ]


def _points(count: int) -> tuple[Sequence[float], bool]:
    return _PAIRS[(count - 1) // 2], count % 2 == 0


def _roots(count: int) -> list[float]:
    pairs, zero = _points(count)
    return [sign * p for p in pairs for sign in (1, -1)] + [0.0] * zero


@functools.cache
def _with_roots(*roots: float) -> tuple[float, ...]:
    """The coefficients, from the lowest power up."""
    return tuple(map(float, np.atleast_1d(np.poly(roots))[::-1]))


def _dot(terms: Iterable[tuple[float, Formula]]) -> Formula:
    """Terms that need no product come first, so that each of the others is one multiply-add."""
    total = None
    for factor, value in sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1):
        scaled = value if factor == 1 else apply(Op.MUL, value, Constant(factor, DType.F32))
        total = scaled if total is None else apply(Op.ADD, total, scaled)
    assert total is not None
    return total
