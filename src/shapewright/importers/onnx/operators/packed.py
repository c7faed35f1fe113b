"""Decodes GGUF's blocks. The types that only this operator reads are stated here."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from shapewright.importers.gguf.blocks import BLOCK_TYPES, BlockType, half, planes, unsigned
from shapewright.importers.onnx.operators.casts import converted
from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, conform, invalid, unsupported
from shapewright.quantization.weights import QuantizedTensor
from shapewright.tensor import DType, Tensor

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


class _Format(NamedTuple):
    elements: int
    bytes: int
    decode: Callable[[Tensor], Tensor]
    """From a row of signed bytes for each block to a row of floats."""


def _values(kind: BlockType, block: Tensor) -> Tensor:
    return kind.unpack(block).values()


def _q8_1(block: Tensor) -> Tensor:
    return QuantizedTensor(block[:, 4:] + 128, half(block, 0), 128).values()


def _q2_k(block: Tensor) -> Tensor:
    scales, minima = planes(block[:, :16], 4, 16).cast(DType.F32).chunk(2, 1)
    of_scales, of_minima = (half(block, start).cast(DType.F32) for start in (80, 82))
    codes = planes(block[:, 16:80], 2, 32)
    return QuantizedTensor(codes, of_scales * scales, 0, of_minima * -minima).values()


def _iq4_nl(block: Tensor) -> Tensor:
    levels = _looked_up(_NONLINEAR_LEVELS, planes(block[:, 2:], 4, 16))
    return half(block, 0).cast(DType.F32) * levels


def _mxfp4(block: Tensor) -> Tensor:
    scale = _looked_up(tuple(2.0 ** (n - 128) for n in range(256)), unsigned(block[:, :1]))
    return scale * _looked_up(_DOUBLED_FLOAT4, planes(block[:, 1:], 4, 16))


def _looked_up(levels: tuple[float, ...], codes: Tensor) -> Tensor:
    return Value.of(levels, np.float32).tensor.gather(codes)


FORMATS = {
    **{
        name.lower(): _Format(kind.elements, kind.size, partial(_values, kind))
        for name, kind in BLOCK_TYPES.items()
    },
    "q8_1": _Format(32, 36, _q8_1),
    "q2_k": _Format(256, 84, _q2_k),
    "iq4_nl": _Format(32, 18, _iq4_nl),
    "mxfp4": _Format(32, 17, _mxfp4),
}


@operator("DequantizePacked", limits=f"formats other than {', '.join(FORMATS)}")
def dequantize_packed(x: Value, *, format: str, shape: tuple[int, ...], output_dtype: int) -> Value:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in FORMATS:
        raise unsupported(f"the format {format!r:.60}")
    layout = FORMATS[name]
    if not shape or min(shape) < 0 or shape[-1] % layout.elements:
        raise invalid(f"the shape {list(shape)!s:.80} is not whole blocks of {layout.elements}")
    count = math.prod(shape) // layout.elements
    data = Value.rounded(conform(x.tensor, [count * layout.bytes]), np.int8).tensor
    if not count:
        return Value.empty(shape, dtype_of(output_dtype))
    decoded = layout.decode(data.reshape(count, layout.bytes)).reshape(shape)
    return converted(Value(decoded), dtype_of(output_dtype))
