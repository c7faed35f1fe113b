"""The one form of a quantised weight, as arrays and in the tensor IR.

A matrix `[rows, columns]` has a code of `bits` bits for each element, from 0 up, and each row is
cut into equal blocks:

    weight = scale * (code - 2**(bits - 1)) + offset

A block has one scale, and may have an offset. One block to a row is a scale for each channel.
"""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import NamedTuple, Protocol

import numpy as np

from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Tensor, arange
from shapewright.ir.tensor.core import elementwise
from shapewright.weights.files import widen

NIBBLE_BITS = 4

_DTYPES = {numpy: dtype for dtype, numpy in NUMPY_DTYPES.items()}


class QuantizedWeight(NamedTuple):
    codes: Array
    """int8 `[rows, columns]`. Up to four bits, a byte has two codes, the first in its low half."""
    scales: Array
    """`[rows, blocks]`, of float32, float16 or bfloat16."""
    bits: int
    offsets: Array | None = None

    @staticmethod
    def of(codes: Array, scales: Array, bits: int, offsets: Array | None = None) -> QuantizedWeight:
        """From uint8 codes, one to a byte."""
        stored = codes[:, ::2] | codes[:, 1::2] << NIBBLE_BITS if bits <= NIBBLE_BITS else codes
        return QuantizedWeight(np.ascontiguousarray(stored).view(np.int8), scales, bits, offsets)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self if isinstance(each, np.ndarray))

    def values(self, rows: slice = slice(None)) -> Array:
        """The float32 matrix that these rows stand for."""
        codes, scales = self.codes[rows].view(np.uint8), widen(self.scales[rows])[..., None]
        if self.bits <= NIBBLE_BITS:
            codes = np.stack([codes & 15, codes >> NIBBLE_BITS], -1)
        blocks: Array = codes.reshape(*scales.shape[:2], -1).astype(np.float32) - 2 ** (
            self.bits - 1
        )
        blocks *= scales
        if self.offsets is not None:
            blocks += widen(self.offsets[rows])[..., None]
        return blocks.reshape(len(codes), -1)

    def declare(
        self, name: str, state: MutableMapping[str, Array], rows: Tensor | None = None
    ) -> QuantizedTensor:
        def part(suffix: str, array: Array) -> Tensor:
            whole = declare(f"{name}.{suffix}", array, state)
            return whole if rows is None else whole.gather(rows)

        stored = part("codes", self.codes).cast(DType.I32)
        if self.bits <= NIBBLE_BITS:
            stored = bit_fields(stored, NIBBLE_BITS).flatten(-2)
        return QuantizedTensor(
            stored % (1 << self.bits),
            part("scales", self.scales),
            1 << self.bits - 1,
            None if self.offsets is None else part("offsets", self.offsets),
        )


class StoredWeight(Protocol):
    """A quantised matrix in any layout, such as a file's own."""

    @property
    def bits(self) -> int: ...

    def declare(
        self, name: str, state: MutableMapping[str, Array], rows: Tensor | None = None
    ) -> QuantizedTensor:
        """The matrix, or these rows. Its arrays join `state`, under keys that start with `name`."""


class QuantizedTensor(NamedTuple):
    """In a graph, `scale * (code - zero) + offset`."""

    codes: Tensor
    """int32, from 0 up. A remainder must prove their range to the compiler."""
    scales: Tensor
    zero: int
    offsets: Tensor | None = None

    def signed(self) -> Tensor:
        return self.codes - self.zero

    def values(self) -> Tensor:
        blocks = self.signed().cast(DType.F32).unflatten(-1, (self.scales.shape[-1], -1))
        scaled = blocks * self.scales.cast(DType.F32)[..., None]
        if self.offsets is not None:
            scaled += self.offsets.cast(DType.F32)[..., None]
        return scaled.flatten(-2)


def bit_fields(bytes_: Tensor, bits: int, axis: int = -1) -> Tensor:
    """Each byte's fields of `bits` bits along a new `axis`, the lowest first. Bytes are int32."""
    wide = bytes_.unsqueeze(axis)
    shifts = (arange(8 // bits, DType.I32) * -bits + (8 - bits)).reshape(-1, *(1,) * ~axis)
    # The IR shifts only to the left, so each field is moved up to the highest.
    return elementwise(Op.SHL, wide, shifts) // (1 << 8 - bits) % (1 << bits)


def declare(key: str, array: Array, state: MutableMapping[str, Array]) -> Tensor:
    """A weight of a program, whose value is added to `state`."""
    state[key] = np.asarray(array, order="C")
    return Tensor(build.weight(key, _DTYPES[array.dtype], array.shape))
