"""Rounds activations to bytes, in the tensor IR. No scale is shared by two rows of a batch.

Codes are int32 whose range can be proved, and the compiler stores those as bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from shapewright.ir import build
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, maximum, where

SIGNED_STEPS, UNSIGNED_STEPS = 127, 255
# Around a rounded zero point, a step at each end is left free, so that no code needs a clamp.
ROW_STEPS = 253

# A float32 near this has no fraction, so adding it rounds, and leaves the result in the low bits.
_ROUNDER = 1.5 * 2**23
# The scale of zeros. Its reciprocal is finite.
_LEAST_SCALE = 2.0**-120


class Activations(NamedTuple):
    """They stand for `scale * (codes - zero)`."""

    codes: Tensor
    scale: Tensor
    zero: Tensor | None = None


def by_range(x: Tensor) -> Activations:
    """Unsigned codes that span each row's own range. Zero stays exact."""
    above, below = (maximum(each.max(-1, keepdim=True), 0) for each in (x, -x))
    scale = maximum(above * (1 / ROW_STEPS) + below * (1 / ROW_STEPS), _LEAST_SCALE)
    inverse = 1 / scale
    shift = below * inverse + (_ROUNDER + 1)
    return Activations(_low_byte(x * inverse + shift), scale, _low_byte(shift))


def by_magnitude(x: Tensor, axes: Sequence[int], is_signed: bool = True) -> Activations:
    """A scale for each index of the other axes. Unsigned codes are for an `x` never below 0."""
    largest = (maximum(x, -x) if is_signed else x).max(axes, keepdim=True)
    scale = maximum(largest * (1 / _steps(is_signed)), _LEAST_SCALE)
    return Activations(_codes(x * (1 / scale) + _shift(is_signed), is_signed), scale)


def by_calibration(x: Tensor, scale: Tensor, is_signed: bool) -> Activations:
    """What lies beyond the calibrated range takes the nearest code, and NaN takes the highest."""
    shift, steps = _shift(is_signed), _steps(is_signed)
    shifted = x * (1 / scale) + shift
    low, high = shift - is_signed * steps, shift + steps
    capped = where(shifted < high, shifted, high)
    return Activations(_codes(where(capped > low, capped, low), is_signed), scale)


def _steps(is_signed: bool) -> int:
    return SIGNED_STEPS if is_signed else UNSIGNED_STEPS


def _shift(is_signed: bool) -> float:
    return _ROUNDER + 128 * is_signed


def _codes(shifted: Tensor, is_signed: bool) -> Tensor:
    return _low_byte(shifted) - 128 if is_signed else _low_byte(shifted)


def _low_byte(shifted: Tensor) -> Tensor:
    return Tensor(build.bitcast(shifted.node, DType.I32)) % 256
