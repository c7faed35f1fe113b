"""Turns a float matrix into codes and scales, with the least error that a search finds.

The search is itself a compiled program: in NumPy it would take a minute for a small language model.
"""

from __future__ import annotations

import functools

import numpy as np

from shapewright import dims
from shapewright.ir.arrays import Array, from_bfloat16
from shapewright.ir.composites.arithmetic import clamp, table
from shapewright.ir.nodes import DType
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, maximum, placeholder, where
from shapewright.module import Module
from shapewright.native import Model, compile
from shapewright.quantization.weights import QuantizedWeight

BLOCK = 32

# Where a block's extreme value is tried, in steps beyond the lowest code.
_REACHES = tuple(np.linspace(-1.25, 1.75, 16).tolist())
_ROUNDER = 1.5 * 2**23
_TINY = 2.0**-100
_ELEMENTS_AT_ONCE = 2**20


def per_channel(matrix: Array, bits: int) -> QuantizedWeight:
    zero = 1 << bits - 1
    scales = np.maximum(np.abs(matrix).max(1, keepdims=True) / np.float32(zero - 1), _TINY)
    return QuantizedWeight.of(_codes(matrix[:, None], scales, zero), scales, bits)


def in_blocks(matrix: Array, bits: int, importance: Array | None = None) -> QuantizedWeight:
    """`importance` weighs the squared error of each column. Scales are bfloat16, of either sign."""
    blocks = np.ascontiguousarray(matrix).reshape(len(matrix), -1, BLOCK)
    given = np.ones(matrix.shape[1]) if importance is None else importance
    weights = given.reshape(-1, BLOCK) / np.maximum(given.reshape(-1, BLOCK).max(1)[:, None], _TINY)
    scales = _search(bits)(blocks, np.maximum(weights, 1e-6).astype(np.float32))
    return QuantizedWeight.of(_codes(blocks, from_bfloat16(scales), 1 << bits - 1), scales, bits)


def _codes(blocks: Array, scales: Array, zero: int) -> Array:
    codes = np.empty(blocks.shape, np.uint8)
    count = max(1, _ELEMENTS_AT_ONCE // blocks[0].size)
    for rows in (slice(first, first + count) for first in range(0, len(blocks), count)):
        steps = blocks[rows] / np.where(scales[rows] == 0, 1, scales[rows])[..., None]
        codes[rows] = np.rint(steps, out=steps).clip(-zero, zero - 1, out=steps) + zero
    return codes.reshape(len(blocks), -1)


@functools.cache
def _search(bits: int) -> Model:
    """For each trial's codes the best scale is that of least squares. The best trial wins."""
    zero, count = 1 << bits - 1, dims.symbol("blocks")
    blocks = placeholder("blocks", (dims.symbol("rows"), count, BLOCK))
    importance = placeholder("importance", (count, BLOCK))
    above, below = blocks.max(-1, keepdim=True), (-blocks).max(-1, keepdim=True)
    extreme = where(above < below, -below, maximum(above, _TINY))
    unit = (blocks / extreme)[..., None]
    steps = unit * table(values=tuple(-zero - reach for reach in _REACHES))
    codes = clamp(steps, low=-zero, high=zero - 1) + _ROUNDER - _ROUNDER

    def total(terms: Tensor) -> Tensor:
        return (terms * importance[..., None]).sum(-2)

    # The second sum has codes of its own, so that neither stores them.
    again = _ROUNDER - (_ROUNDER - clamp(-steps, low=1 - zero, high=zero))
    along, length = total(codes * unit), maximum(total(again**2), _TINY)
    fitted = along / length
    explained = fitted * along
    is_best = ~(explained < explained.max(-1, keepdim=True))
    scales = where(is_best, fitted, -np.inf).max(-1) * extreme.squeeze(-1)
    inputs = {"blocks": blocks.node, "importance": importance.node}
    module = Module.of(Program(inputs, {"scales": scales.cast(DType.BF16).node}))
    return compile(module, hints={"rows": 256, "blocks": 32})
