"""Conversions between dtypes."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from shapewright.importers import floats, integers
from shapewright.importers.dtypes import Dtype, carrier, integer_range
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, invalid, unsupported
from shapewright.tensor import DType, Tensor, clamp, maximum, round_even, where

_POWERS_OF_TWO = "float8_e8m0fnu"


def converted(x: Value, dtype: Dtype, *, saturate: bool = True, round_mode: str = "up") -> Value:
    """`saturate` is for the floats of 8 bits, and `round_mode` for that which has no mantissa."""
    if dtype == x.dtype:
        return x
    source, target = x.tensor, carrier(dtype)
    if not target.is_float:
        is_wide = dtype == np.uint64 and source.dtype.is_float
        return Value.rounded(integers.float_to_unsigned(source) if is_wide else source, dtype)
    if x.dtype == np.uint64:
        source = integers.unsigned_to_float(source, target if dtype.itemsize > 2 else DType.F64)
    if dtype.itemsize > 2 or (dtype.itemsize == 2 and source.dtype in (DType.F32, DType.BOOL)):
        return Value.rounded(source, dtype)
    if dtype.name == _POWERS_OF_TWO:
        return Value(_power_of_two(source.cast(DType.F64), saturate, round_mode), dtype)
    return Value(_narrowed(source.cast(DType.F64), dtype, saturate and dtype.itemsize == 1), dtype)


def _narrowed(x: Tensor, dtype: Dtype, saturate: bool) -> Tensor:
    """The nearest value of a narrow float. Going through f32 would round twice."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    greatest = float(info.max)
    size = clamp(floats.magnitude(x), low=0, high=2 * greatest)
    spacing = floats.binade(maximum(size, float(info.smallest_normal))) * float(info.eps)
    nearest = round_even(size / spacing) * spacing
    overflow = abs(float(np.array(math.inf, np.float32).astype(dtype)))
    result = where(nearest > greatest, greatest if saturate else overflow, nearest)
    signed = floats.with_sign_of(x, result)
    return signed + 0 if dtype.name.endswith("uz") else signed  # These have no negative zero.


def _power_of_two(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    if round_mode not in ("up", "down", "nearest"):
        raise invalid(f"there is no round_mode {round_mode!r:.60}")
    size = floats.magnitude(x)
    inside = clamp(size, low=2.0**-127, high=2.0**127)
    result = below = floats.binade(inside)
    if round_mode != "down":
        stays = inside <= below if round_mode == "up" else inside < below * 1.5
        result = where(stays, below, below * 2)
    is_lost = floats.is_nan(x) if saturate else (size - inside).cast(DType.BOOL)
    return where(is_lost, math.nan, result)


@operator("Cast", uint64=True, limits="text")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up", node: Site) -> Value:
    return _cast(x, dtype_of(to), saturate, round_mode, node.opset)


@operator("CastLike", uint64=True, limits="text")
def cast_like(
    x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up", node: Site
) -> Value:
    return _cast(x, like.dtype, saturate, round_mode, node.opset)


def _cast(x: Value, dtype: Dtype, saturate: int, round_mode: str, opset: int) -> Value:
    if opset < 24 and dtype.name.endswith("uz") and x.tensor.dtype.is_float:
        # Until then, infinities did not saturate in these.
        x = Value(where(floats.is_finite(x.tensor), x.tensor, math.nan), x.dtype)
    return converted(x, dtype, saturate=bool(saturate), round_mode=round_mode)


@operator("BitCast", uint64=True, limits="floats of under 16 bits")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = dtype_of(to)
    if dtype == x.dtype:
        return x
    if _width(dtype) != _width(x.dtype):
        raise invalid(f"{x.dtype.name} and {dtype.name} differ in width")
    pattern = _pattern(x) if x.tensor.dtype.is_float else x.tensor
    if not carrier(dtype).is_float:
        return Value.rounded(pattern, dtype)
    if dtype.itemsize == 2:
        every = Value.of(np.arange(2**16, dtype=np.uint16).view(dtype))
        return Value(every.tensor.gather(pattern % 2**16), dtype)
    signed = Value.rounded(pattern, f"int{_width(dtype)}").tensor
    return Value(floats.bitcast(signed, carrier(dtype)), dtype)


def _width(dtype: Dtype) -> int:
    if values := integer_range(dtype):
        return (values.stop - values.start - 1).bit_length()
    if dtype.itemsize == 1 and dtype != np.bool_:
        raise unsupported(dtype.name)
    return 8 * dtype.itemsize


def _pattern(x: Value) -> Tensor:
    """A float's bits, as an integer."""
    if x.dtype != np.float16:
        return floats.bits(x.tensor) // (2**16 if x.dtype.itemsize == 2 else 1)
    size = floats.magnitude(x.tensor)
    normal = floats.bits(size) // 2**13 - (127 - 15) * 2**10
    finite = where(size < 2.0**-14, (size * 2.0**24).cast(DType.I32), normal)
    unsigned = where(size < math.inf, finite, normal - (128 - 16) * 2**10)
    return where(floats.bits(x.tensor) < 0, unsigned + 2**15, unsigned)
