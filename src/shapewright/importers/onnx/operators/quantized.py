"""Linear quantisation, and products of quantised operands. Integer sums are exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapewright import dims
from shapewright.importers.dtypes import Dtype, integer_range
from shapewright.importers.onnx.operators.casts import converted
from shapewright.importers.onnx.operators.convolution import conv
from shapewright.importers.onnx.operators.products import matmul
from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, broadcast, conform, equal, invalid
from shapewright.quantization.activations import MOST_CODES, nearest_codes
from shapewright.tensor import (
    DType,
    Tensor,
    arange,
    clamp,
    maximum,
    minimum,
    round_even,
    scalar,
    where,
)

_FLOAT32 = np.dtype(np.float32)


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the tensor, each index of an axis, or each block along it."""
    if parameter.rank <= 1 and all(equal(size, 1) for size in parameter.shape):
        return parameter.tensor.reshape()
    axis = x.axis(axis)
    extent = x.tensor.shape[axis]
    if block_size <= 0:
        return conform(parameter.tensor, [extent]).reshape(extent, *[1] * (x.rank - 1 - axis))
    shape = [*x.shape[:axis], dims.ceil_div(x.shape[axis], block_size), *x.shape[axis + 1 :]]
    blocks = conform(parameter.tensor, shape).moveaxis(axis, 0)
    return blocks.gather(arange(extent) // block_size).moveaxis(0, axis)


def to_codes(steps: Tensor, zero: Tensor | None, dtype: Dtype, saturate: bool = True) -> Value:
    """`steps` are in units of the scale."""
    offset = 0 if zero is None else zero.cast(steps.dtype)
    if not (values := integer_range(dtype)):
        return converted(Value(steps if zero is None else steps + offset), dtype, saturate=saturate)
    if steps.dtype is not DType.F32 or values.stop - values.start > MOST_CODES:
        return Value(clamp(round_even(steps) + offset, low=values[0], high=values[-1]), dtype)
    return Value(nearest_codes(steps, zero, values), dtype)


def _less(x: Value, zero: Tensor | None) -> Tensor:
    """Bytes are made unsigned, in the form that `raising/quantized.py` finds."""
    values = integer_range(x.dtype)
    if not values or values.stop - values.start > 256:
        return x.tensor if zero is None else Tensor.__sub__(*broadcast(x, zero))
    codes, zero = broadcast(x, scalar(0, DType.I32) if zero is None else zero)
    shift = 128 if values.start else 0
    return (codes + shift) % 256 - (zero + shift) % 256


@operator("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    dtype = zero_point.dtype if zero_point else np.dtype(np.uint8)
    if output_dtype and zero_point and dtype_of(output_dtype) != dtype:
        raise invalid(f"output_dtype differs from that of the zero point {zero_point}")
    exact = dtype_of(precision) if precision else scale.dtype
    if not precision and exact.name not in ("float16", "bfloat16"):
        exact = np.dtype(np.float64) if exact.kind == "i" else _FLOAT32
    steps = converted(x, exact).tensor / _spread(converted(scale, exact), x, axis, block_size)
    zero = _spread(zero_point, x, axis, block_size) if zero_point else None
    dtype = dtype_of(output_dtype) if output_dtype else dtype
    return to_codes(Value.rounded(steps, exact).tensor, zero, dtype, bool(saturate))


@operator("DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    steps = _less(x, _spread(zero_point, x, axis, block_size) if zero_point else None)
    steps, unit = broadcast(steps.cast(DType.F32), _spread(scale, x, axis, block_size))
    return Value.rounded(steps * unit, dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    """The range always holds 0. If it holds no more, the scale is 1, as in ONNX Runtime."""
    uint8 = np.dtype(np.uint8)
    if x.is_empty:
        return Value.empty(x.shape, uint8), Value.of(1, np.float32), Value.of(0, uint8)
    least, greatest = minimum(x.tensor.min(), 0), maximum(x.tensor.max(), 0)
    scale = where(least < greatest, (greatest - least) / 255, 1)
    zero_point = to_codes(-least / scale, None, uint8)
    return to_codes(x.tensor / scale, zero_point.tensor, uint8), Value(scale), zero_point


def _of_lines(parameter: Value, matrices: Value, axis: int) -> Tensor:
    """A scale or zero point for all, or for each row (axis -2) or column (axis -1)."""
    if parameter.rank <= 1:
        return _spread(parameter, matrices, axis)
    if not equal(parameter.shape[-1 if axis == -2 else -2], 1):
        raise invalid(f"{parameter} varies along the axis that is summed in {matrices}")
    return parameter.tensor


def _centred(x: Value, zero: Tensor | None, dtype: DType) -> Value:
    return Value(_less(x, zero).cast(dtype))


@operator("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Tensor:
    dtype = DType.F32 if DType.F32 in (a.tensor.dtype, b.tensor.dtype) else DType.I32
    left = _centred(a, _of_lines(a_zero_point, a, -2) if a_zero_point else None, dtype)
    right = _centred(b, _of_lines(b_zero_point, b, -1) if b_zero_point else None, dtype)
    return matmul(left, right)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    left = Value(a.tensor.unsqueeze(0), a.dtype) if a.rank == 1 else a
    right = Value(b.tensor.unsqueeze(1), b.dtype) if b.rank == 1 else b
    sums, of_rows, of_columns, scale, zero = broadcast(
        matmul_integer(left, right, a_zero_point, b_zero_point),
        _of_lines(a_scale, left, -2),
        _of_lines(b_scale, right, -1),
        y_scale.tensor.reshape(),
        y_zero_point.tensor.reshape(),
    )
    steps = sums.cast(DType.F32) * (of_rows * of_columns / scale)
    steps = steps.squeeze(-2) if a.rank == 1 else steps
    return to_codes(steps.squeeze(-1) if b.rank == 1 else steps, zero, y_zero_point.dtype)


@operator("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    **attributes: Any,
) -> Tensor:
    """The input is centred before it is padded, so the padding stands for its zero point."""
    image = _centred(x, x_zero_point.tensor.reshape() if x_zero_point else None, DType.I32)
    filters = _centred(w, _spread(w_zero_point, w, 0) if w_zero_point else None, DType.I32)
    return conv(image, filters, **attributes)


@operator("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    sums = Value(conv_integer(x, w, x_zero_point, w_zero_point, **attributes))
    biased = sums.tensor + _spread(bias, sums, 1) if bias else sums.tensor
    scale = x_scale.tensor.reshape() * _spread(w_scale, sums, 1) / y_scale.tensor.reshape()
    zero = y_zero_point.tensor.reshape()
    return to_codes(biased.cast(DType.F32) * scale, zero, y_zero_point.dtype)
