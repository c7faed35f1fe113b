"""Counter-based random numbers: each depends only on a key and its own position.

So any thread may compute any of them, and a gradient recomputes a mask rather than storing it.
"""

from __future__ import annotations

import math

from shapewright.dims import Size
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, full

# SplitMix64's constants, as signed integers. Arithmetic on i64 wraps around.
_STEP = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
_LAST_SHIFT = 31
_FLOAT_BITS = 24


def _shifted_right(bits: Tensor, count: int) -> Tensor:
    return bits // (1 << count) % (1 << (64 - count))


@composite()
def random_bits(key: Tensor, *, shape: tuple[Size, ...]) -> Tensor:
    """SplitMix64's sequence for the i64 scalar `key`, in row-major order. Each is a good key."""
    require(key.dtype is DType.I64 and not key.shape, f"a key is an i64 scalar, not {key}")
    return _bits_at(key, arange(math.prod(shape))).reshape(shape)


def _bits_at(key: Tensor, positions: Tensor) -> Tensor:
    bits = key + (positions + 1) * _STEP
    for count, factor in _ROUNDS:
        bits = (bits ^ _shifted_right(bits, count)) * factor
    return bits ^ _shifted_right(bits, _LAST_SHIFT)


def random_mask(key: Tensor, shape: tuple[Size, ...], chance: float) -> Tensor:
    """Bools that are each true with this chance."""
    return _is_drawn(random_bits(key, shape=shape), chance)


def random_mask_at(key: Tensor, positions: Tensor, chance: float) -> Tensor:
    """The elements of `random_mask` that have these positions in row-major order."""
    return _is_drawn(_bits_at(key, positions), chance)


def _is_drawn(bits: Tensor, chance: float) -> Tensor:
    return _shifted_right(bits, 64 - _FLOAT_BITS) < round(chance * (1 << _FLOAT_BITS))


@composite()
def randn_like(x: Tensor, key: Tensor | None = None) -> Tensor:
    """Standard normal draws in the shape of `x`, by the Box-Muller transform; 0 without a key."""
    if key is None:
        return full(x.shape, 0.0, x.dtype)
    bits, steps = random_bits(key, shape=x.shape), 1 << _FLOAT_BITS
    radial, angular = (
        each.cast(DType.I32).cast(DType.F32)
        for each in (_shifted_right(bits, 64 - _FLOAT_BITS), bits % steps)
    )
    radius = (((radial + 1) * (1 / steps)).log() * -2).sqrt()
    return (radius * (angular * (math.tau / steps)).cos()).cast(x.dtype)
