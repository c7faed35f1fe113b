"""ggml's quantised types, unpacked in the tensor IR.

A weight of the program is the file's own bytes. So it stays mapped, unpacking is compiled and runs
at load, and an embedding unpacks only the rows that it is asked for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, MutableMapping
from typing import NamedTuple

import numpy as np

from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, concat, where
from shapewright.quantization.weights import QuantizedTensor, bit_fields, declare

_INFINITY_BITS = 0x7C00  # of a float16


class BlockType(NamedTuple):
    bits: int
    elements: int
    size: int
    unpack: Callable[[Tensor], QuantizedTensor]
    """From `[..., blocks, size]` signed bytes to `[..., blocks, n]` of each part."""


class Blocks(NamedTuple):
    """A `StoredWeight`. `data` has the bytes of each row."""

    type: BlockType
    data: Array
    reorder: Callable[[Tensor], Tensor] | None = None

    @property
    def bits(self) -> int:
        return self.type.bits

    def declare(
        self, name: str, state: MutableMapping[str, Array], rows: Tensor | None = None
    ) -> QuantizedTensor:
        stored = declare(f"{name}.codes", self.data.view(np.int8), state)
        stored = self.reorder(stored) if self.reorder else stored
        stored = stored if rows is None else stored.gather(rows)
        codes, scales, zero, offsets = self.type.unpack(stored.unflatten(-1, (-1, self.type.size)))
        return QuantizedTensor(
            codes.flatten(-2) % (1 << self.bits),
            scales.flatten(-2),
            zero,
            None if offsets is None else offsets.flatten(-2),
        )


def _q8_0(block: Tensor) -> QuantizedTensor:
    return QuantizedTensor(block[..., 2:].cast(DType.I32) + 128, half(block, 0), 128)


def _q4_0(block: Tensor) -> QuantizedTensor:
    return QuantizedTensor(planes(block[..., 2:], 4, 16), half(block, 0), 8)


def _q4_1(block: Tensor) -> QuantizedTensor:
    return QuantizedTensor(planes(block[..., 4:], 4, 16), half(block, 0), 0, half(block, 2))


def _q5_0(block: Tensor) -> QuantizedTensor:
    return QuantizedTensor(_five_bits(block[..., 2:]), half(block, 0), 16)


def _q5_1(block: Tensor) -> QuantizedTensor:
    return QuantizedTensor(_five_bits(block[..., 4:]), half(block, 0), 0, half(block, 2))


def _five_bits(stored: Tensor) -> Tensor:
    return planes(stored[..., 4:], 4, 16) + planes(stored[..., :4], 1, 1) * 16


def _q4_k(block: Tensor) -> QuantizedTensor:
    return _with_minima(block, planes(block[..., 16:], 4, 32))


def _q5_k(block: Tensor) -> QuantizedTensor:
    codes = planes(block[..., 48:], 4, 32) + planes(block[..., 16:48], 1, 32) * 16
    return _with_minima(block, codes)


def _with_minima(block: Tensor, codes: Tensor) -> QuantizedTensor:
    """Each 32 codes have a scale and a minimum of six bits. The last four of each are scattered."""
    scales, minima, rest = (unsigned(block[..., start : start + 4]) for start in (4, 8, 12))
    scales = concat([scales % 64, rest % 16 + scales // 64 * 16], -1)
    minima = concat([minima % 64, rest // 16 + minima // 64 * 16], -1)
    return QuantizedTensor(codes, _times(block, 0, scales), 0, _times(block, 2, -minima))


def _q6_k(block: Tensor) -> QuantizedTensor:
    codes = planes(block[..., :128], 4, 64) + planes(block[..., 128:192], 2, 32) * 16
    return QuantizedTensor(codes, _times(block, 208, block[..., 192:208]), 32)


BLOCK_TYPES = {
    "Q8_0": BlockType(8, 32, 34, _q8_0),
    "Q4_0": BlockType(4, 32, 18, _q4_0),
    "Q4_1": BlockType(4, 32, 20, _q4_1),
    "Q5_0": BlockType(5, 32, 22, _q5_0),
    "Q5_1": BlockType(5, 32, 24, _q5_1),
    "Q4_K": BlockType(4, 256, 144, _q4_k),
    "Q5_K": BlockType(5, 256, 176, _q5_k),
    "Q6_K": BlockType(6, 256, 210, _q6_k),
}


def planes(stored: Tensor, bits: int, run: int) -> Tensor:
    """Each `run` of bytes gives all its lowest fields, then all its next ones, and so on."""
    return bit_fields(stored.cast(DType.I32).unflatten(-1, (-1, run)), bits, -2).flatten(-3)


def unsigned(stored: Tensor) -> Tensor:
    return stored.cast(DType.I32) % 256


def half(block: Tensor, start: int) -> Tensor:
    """The float16 in two bytes, as `[..., 1]`. The IR has no 16-bit integer to take it from."""
    low, high = (unsigned(block[..., at : at + 1]) for at in (start, start + 1))
    magnitude = high % 128 * 256 + low
    normal = Tensor(build.bitcast((magnitude * 2**13 + (127 - 15 << 23)).node, DType.F32))
    size = where(magnitude < 2**10, magnitude.cast(DType.F32) * 2.0**-24, normal)
    size = where(magnitude > _INFINITY_BITS, math.nan, size)
    return _stored(where(high < 128, size, -size), DType.F16)


def _times(block: Tensor, start: int, factors: Tensor) -> Tensor:
    """Small integers times a float16, which float32 holds exactly."""
    return half(block, start).cast(DType.F32) * _stored(factors, DType.I8).cast(DType.F32)


def _stored(x: Tensor, dtype: DType) -> Tensor:
    """Products read their scales from this, at its width."""
    return Tensor(build.stage(x.cast(dtype).node))
