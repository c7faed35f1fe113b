"""Elementwise maths, conversions and constants that the primitives lack."""

from __future__ import annotations

import math

from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, full, scalar, stack, where

DTYPES = {
    "float32": DType.F32,
    "float16": DType.F16,
    "bfloat16": DType.BF16,
    "float64": DType.F64,
    "int64": DType.I64,
    "int32": DType.I32,
    "bool": DType.BOOL,
}
"""The dtypes of a network's edges, by the names that the language and PyTorch share."""

_ALL_WHOLE = 2.0**52  # Floats from here on have no fraction.


def _is_number(x: Tensor) -> Tensor:
    return (x < math.inf) | (x > -math.inf)


@composite()
def less_equal(a: Tensor, b: Tensor) -> Tensor:
    """`a <= b` for floats: false with a NaN."""
    return ~(b < a) & _is_number(a) & _is_number(b)


@composite()
def equal(a: Tensor, b: Tensor) -> Tensor:
    """`a == b`: false with a NaN."""
    return (a <= b) & ~(a < b)


@composite()
def absolute(x: Tensor) -> Tensor:
    """`|x|`, with gradient 0 at 0."""
    return where(x < 0, -x, where(x > 0, x, x * 0 + 0))


def _power_gradient(g: Tensor, y: Tensor, x: Tensor, *, exponent: float) -> list[Tensor | None]:
    return [g * (x ** (exponent - 1) * exponent) if exponent else None]


@composite(gradient=_power_gradient)
def power(x: Tensor, *, exponent: float) -> Tensor:
    """`x` to a constant power."""
    require(x.dtype.is_float and math.isfinite(exponent), "needs floats and a finite exponent")
    if exponent < 0:
        return 1 / x**-exponent
    if exponent == 0.5:
        return x.sqrt()
    if fraction := exponent % 1:
        x = where(x <= -math.inf, math.inf, x)  # As C's pow has it.
        # The error of exp grows with its argument, so it gets only the fraction.
        root = x.sqrt() if fraction == 0.5 else (x.log() * fraction).exp()
        return root if exponent < 1 else root * x ** (exponent - fraction)
    if exponent == 0:
        return full(x.shape, 1, x.dtype)
    result = x
    for digit in f"{int(exponent):b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


@composite()
def clamp(x: Tensor, *, low: float, high: float) -> Tensor:
    """`x` limited to `low..high`. NaN stays, and the gradient passes at both ends."""
    require(x.dtype.is_float and low <= high, "needs floats, and low <= high")
    capped = where(x > high, high, x) if high < math.inf else x
    return where(capped < low, low, capped) if low > -math.inf else capped


@composite()
def floor(x: Tensor) -> Tensor:
    """The greatest whole number that is not above `x`."""
    require(x.dtype.is_float, "needs floats")
    whole = x.cast(DType.I64).cast(x.dtype)
    return where(abs(x) < _ALL_WHOLE, where(x < whole, whole - 1, whole), x).detach()


@composite()
def round_even(x: Tensor) -> Tensor:
    """The nearest whole number; the even one at a tie."""
    below = floor(x)
    fraction, is_odd = x - below, floor(below * 0.5) * 2 < below
    return where((fraction > 0.5) | (is_odd & ~(fraction < 0.5)), below + 1, below)


@composite()
def mean(x: Tensor, *, axes: tuple[int, ...], keepdim: bool = False) -> Tensor:
    """The average along `axes`."""
    folded = {x.axis(axis) for axis in axes}
    require(axes and len(folded) == len(axes), "needs distinct axes")
    return x.sum(axes, keepdim) / math.prod(x.shape[axis] for axis in folded)


@composite()
def table(*, values: tuple[float, ...]) -> Tensor:
    """A short vector of constants."""
    return stack([scalar(value) for value in values])


@composite()
def convert(x: Tensor, *, to: str) -> Tensor:
    """`x` as the dtype named, or as the network's own for `compute`."""
    require(to == "compute" or to in DTYPES, f"there is no dtype named {to}")
    return x.cast(DTYPES.get(to, DType.F32))
