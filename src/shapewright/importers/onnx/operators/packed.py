"""Decodes GGUF's blocks. Each decoder takes a row of bytes for each block."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from shapewright.importers.onnx.operators.casts import bit_cast, converted
from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, conform, invalid, unsupported
from shapewright.tensor import DType, Tensor, concat, stack

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half(block: Tensor, at: int) -> Tensor:
    pattern = block[:, at, None] + block[:, at + 1, None] * 256
    return bit_cast(Value(pattern, np.uint16), to=TensorProto.FLOAT16).tensor


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """Of each `run` of bytes, first the lowest `bits` of all, then the next, and so on."""
    runs = data.unflatten(1, (-1, run))
    return stack([runs // (1 << low) % (1 << bits) for low in range(0, 8, bits)], 2).flatten(1)


def _signed(data: Tensor) -> Tensor:
    return Value.rounded(data, np.int8).tensor


def _real(x: Tensor) -> Tensor:
    return x.cast(DType.F32)


def _five_bits(data: Tensor) -> Tensor:
    return _fields(data[:, 4:], 4, 16) + _fields(data[:, :4], 1, 1) * 16


def _looked_up(levels: tuple[float, ...], codes: Tensor) -> Tensor:
    return Value.of(levels, np.float32).tensor.gather(codes)


def _by_group(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    scaled = _real(codes).unflatten(1, (scales.shape[1], -1)) * scales[..., None]
    return scaled if offsets is None else scaled - offsets[..., None]


def _mxfp4(block: Tensor) -> Tensor:
    scale = _looked_up(tuple(2.0 ** (n - 128) for n in range(256)), block[:, :1])
    return scale * _looked_up(_DOUBLED_FLOAT4, _fields(block[:, 1:], 4, 16))


def _q2_k(block: Tensor) -> Tensor:
    scales, offsets = _real(_fields(block[:, :16], 4, 16)).chunk(2, 1)
    codes = _fields(block[:, 16:80], 2, 32)
    return _by_group(codes, _half(block, 80) * scales, _half(block, 82) * offsets)


def _with_six_bit_scales(block: Tensor, codes: Tensor) -> Tensor:
    first, second, shared = block[:, 4:16].chunk(3, 1)
    scales = concat([first % 64, shared % 16 + first // 64 * 16], 1)
    offsets = concat([second % 64, shared // 16 + second // 64 * 16], 1)
    return _by_group(codes, _half(block, 0) * _real(scales), _half(block, 2) * _real(offsets))


def _q5_k(block: Tensor) -> Tensor:
    codes = _fields(block[:, 48:], 4, 32) + _fields(block[:, 16:48], 1, 32) * 16
    return _with_six_bit_scales(block, codes)


def _q6_k(block: Tensor) -> Tensor:
    codes = _fields(block[:, :128], 4, 64) + _fields(block[:, 128:192], 2, 32) * 16 - 32
    return _by_group(codes, _half(block, 208) * _real(_signed(block[:, 192:208])))


class _Format(NamedTuple):
    elements: int
    bytes: int
    decode: Callable[[Tensor], Tensor]


FORMATS = {
    "q4_0": _Format(32, 18, lambda b: _half(b, 0) * _real(_fields(b[:, 2:], 4, 16) - 8)),
    "q4_1": _Format(32, 20, lambda b: _half(b, 0) * _real(_fields(b[:, 4:], 4, 16)) + _half(b, 2)),
    "q5_0": _Format(32, 22, lambda b: _half(b, 0) * _real(_five_bits(b[:, 2:]) - 16)),
    "q5_1": _Format(32, 24, lambda b: _half(b, 0) * _real(_five_bits(b[:, 4:])) + _half(b, 2)),
    "q8_0": _Format(32, 34, lambda b: _half(b, 0) * _real(_signed(b[:, 2:]))),
    "q8_1": _Format(32, 36, lambda b: _half(b, 0) * _real(_signed(b[:, 4:]))),
    "q2_k": _Format(256, 84, _q2_k),
    "q4_k": _Format(256, 144, lambda b: _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32))),
    "q5_k": _Format(256, 176, _q5_k),
    "q6_k": _Format(256, 210, _q6_k),
    "iq4_nl": _Format(
        32, 18, lambda b: _half(b, 0) * _looked_up(_NONLINEAR_LEVELS, _fields(b[:, 2:], 4, 16))
    ),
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
    data = conform(x.tensor, [count * layout.bytes])
    if not count:
        return Value.empty(shape, dtype_of(output_dtype))
    decoded = layout.decode(data.reshape(count, layout.bytes)).reshape(shape)
    return converted(Value(decoded), dtype_of(output_dtype))
