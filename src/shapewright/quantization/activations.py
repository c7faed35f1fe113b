"""Rounds activations to bytes, in the tensor IR. No scale is shared by two rows of a batch.

Codes are int32 whose range can be proved, and the compiler stores those as bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from shapewright.ir import build
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, maximum, scalar, stack, where

SIGNED_STEPS, UNSIGNED_STEPS = 127, 255
# Around a rounded zero point, a step at each end is left free, so that no code needs a clamp.
ROW_STEPS = 253
MOST_CODES = 2**16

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


def by_sample(image: Tensor, is_signed: bool) -> Activations:
    """Unsigned codes, which most instructions want, with a scale for each image of a batch."""
    codes, scale, _ = by_magnitude(image, range(1, image.rank), is_signed)
    if not is_signed:
        return Activations(codes, scale)
    return Activations(codes + 128, scale, scalar(128, DType.I32))


def by_calibration(x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Activations:
    """What lies beyond the calibrated range takes the nearest code, and NaN takes the highest."""
    shift = _ROUNDER if zero is None else zero.cast(DType.F32) + _ROUNDER
    shifted = _clamped(x * (1 / scale) + shift, _ROUNDER, _ROUNDER + UNSIGNED_STEPS)
    return Activations(_low_byte(shifted), scale, zero)


def nearest_codes(steps: Tensor, zero: Tensor | None, codes: range) -> Tensor:
    """Rounds to even, and only then adds the zero point. There are at most `MOST_CODES`."""
    zero = scalar(0, DType.I32) if zero is None else zero
    low, high = ((end - zero).cast(DType.F32) for end in (codes[0], codes[-1]))
    bits = _bits(_clamped(steps, low, high) + _ROUNDER)
    return (bits + (zero - codes.start)) % len(codes) + codes.start


def with_remainders(x: Tensor, block: int) -> Tensor:
    """Each row as two, along a new second last axis: in bytes by blocks, and what that left out.

    Rounded to bytes themselves, the two hold about 16 bits of the row.
    """
    codes, scale, _ = by_magnitude(x.unflatten(-1, (-1, block)), [-1])
    rounded = (codes.cast(DType.F32) * scale).flatten(-2)
    return stack([rounded, x - rounded], -2)


def _clamped(x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    capped = where(x < high, x, high)
    return where(capped > low, capped, low)


def _steps(is_signed: bool) -> int:
    return SIGNED_STEPS if is_signed else UNSIGNED_STEPS


def _shift(is_signed: bool) -> float:
    return _ROUNDER + 128 * is_signed


def _codes(shifted: Tensor, is_signed: bool) -> Tensor:
    return _low_byte(shifted) - 128 if is_signed else _low_byte(shifted)


def _low_byte(shifted: Tensor) -> Tensor:
    return _bits(shifted) % 256


def _bits(x: Tensor) -> Tensor:
    return Tensor(build.bitcast(x.node, DType.I32))
