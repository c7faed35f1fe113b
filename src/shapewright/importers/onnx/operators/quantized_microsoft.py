"""The operators that ONNX Runtime's quantisers write. They have no schemas."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shapewright import dims, tensor
from shapewright.importers.onnx.operators import microsoft, movement, pooling, quantized, recurrent
from shapewright.importers.onnx.operators.microsoft import operator
from shapewright.importers.onnx.operators.products import gemm, matmul
from shapewright.importers.values import Value, broadcast, conform, invalid, unsupported
from shapewright.quantization.activations import with_remainders
from shapewright.quantization.integers import padded
from shapewright.quantization.products import linear_by_blocks
from shapewright.quantization.weights import QuantizedTensor, bit_fields
from shapewright.tensor import DType, Tensor, where

_ALLOWS_BYTES = 4  # as an accuracy_level

operator("QuantizeLinear")(quantized.quantize_linear)
operator("DequantizeLinear")(quantized.dequantize_linear)


def _real(x: Value | None, scale: Value | None, zero: Value | None, axis: int = -1) -> Value:
    if x is None or scale is None:
        raise invalid("it lacks an operand or its scale")
    return quantized.dequantize_linear(x, scale, zero, axis=axis)


def _like(codes: Value, y: Tensor, scale: Value | None, zero: Value | None) -> Value:
    """`y`, quantised to the dtype of `codes`."""
    if scale is None:
        raise invalid("it lacks the scale of its result")
    steps = y * (1 / conform(scale.tensor.reshape(-1), [1]).reshape())
    return quantized.to_codes(steps, zero.tensor.reshape() if zero else None, codes.dtype)


@operator("QLinearAdd")
def qlinear_add(*operands: Value) -> Value:
    return _binary(Tensor.__add__, *operands)


@operator("QLinearMul")
def qlinear_mul(*operands: Value) -> Value:
    return _binary(Tensor.__mul__, *operands)


def _binary(function: Callable[[Tensor, Tensor], Tensor], *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = _exactly(8, operands)
    result = function(*broadcast(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)))
    return _like(a, result, scale, zero)


def _unary(function: Callable[[Value], Tensor], *operands: Value) -> Value:
    x, x_scale, x_zero, scale, zero = _exactly(5, operands)
    return _like(x, function(_real(x, x_scale, x_zero)), scale, zero)


def _exactly(count: int, operands: tuple[Value, ...]) -> list[Any]:
    """The last zero point may be left out."""
    if len(operands) not in (count - 1, count):
        raise invalid(f"it takes {count} inputs, not {len(operands)}")
    return [*operands, None][:count]


@operator("QLinearSigmoid")
def qlinear_sigmoid(*operands: Value) -> Value:
    return _unary(lambda x: tensor.sigmoid(x.tensor), *operands)


@operator("QLinearLeakyRelu")
def qlinear_leaky_relu(*operands: Value, alpha: float = 0.01) -> Value:
    return _unary(lambda x: tensor.leaky_relu(x.tensor, slope=alpha), *operands)


@operator("QLinearSoftmax")
def qlinear_softmax(*operands: Value, opset: int, axis: int = -1) -> Value:
    def softmax(x: Value) -> Tensor:
        rows = x.tensor if opset >= 13 else x.tensor.flatten(x.axis(axis))
        return tensor.softmax(rows, axis=x.axis(axis)).reshape(x.tensor.shape)

    return _unary(softmax, *operands)


@operator("QLinearGlobalAveragePool")
def qlinear_global_average_pool(*operands: Value, channels_last: int = 0) -> Value:
    return _pooled(pooling.global_average_pool, operands, channels_last)


@operator("QLinearAveragePool")
def qlinear_average_pool(*operands: Value, channels_last: int = 0, **attributes: Any) -> Value:
    options = {"auto_pad": "NOTSET", "count_include_pad": 0, **attributes}
    return _pooled(lambda x: pooling.average_pool(x, **options), operands, channels_last)


def _pooled(pool: Callable[[Value], Tensor], operands: tuple[Value, ...], is_last: int) -> Value:
    axis = -1 if is_last else 1
    return _unary(lambda x: pool(Value(x.tensor.moveaxis(axis, 1))).moveaxis(1, axis), *operands)


@operator("QLinearConcat")
def qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    if not triples or len(triples) % 3:
        raise invalid("each part needs a scale and a zero point")
    parts = (
        _real(triples[at], triples[at + 1], triples[at + 2]) for at in range(0, len(triples), 3)
    )
    return movement.concat(*(_like(zero, each.tensor, scale, zero) for each in parts), axis=axis)


@operator("QLinearWhere")
def qlinear_where(condition: Value, *operands: Value) -> Value:
    return _binary(lambda a, b: where(*broadcast(condition, a, b)), *operands)


@operator("QGemm")
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    """The bias is in the units of the sums. Without a scale the result is in float."""
    factors = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero, 1 - transB)
    result = gemm(*factors, alpha=alpha, beta=0, transA=transA, transB=transB)
    if bias:
        result, steps, unit = broadcast(result, bias, a_scale.tensor.reshape() * b_scale.tensor)
        result += steps.cast(DType.F32) * (unit * alpha)
    return _like(zero or a, result, scale, zero) if scale else Value(result)


@operator("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    product = matmul(_real(a, a_scale, a_zero, -2), _real(b, b_scale, b_zero))
    return Value.rounded(
        Tensor.__add__(*broadcast(product, bias)) if bias else product, a_scale.dtype
    )


@operator("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero = quantized.dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@operator("QAttention")
def qattention(
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    padding: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> tuple[Value | None, ...]:
    factors = _real(x, x_scale, x_zero), _real(weight, weight_scale, weight_zero)
    return microsoft.attention(*factors, bias, padding, past, **attributes)


@operator("MatMulNBits", limits="bits other than 2, 4 and 8; g_idx")
def matmul_nbits(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    group_indices: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """Unless the file allows inputs of 8 bits, what rounding them loses is multiplied too."""
    if bits not in (2, 4, 8) or group_indices:
        raise unsupported("g_idx" if group_indices else f"a width of {bits} bits")
    if min(K, N) < 1 or block_size < 16 or block_size.bit_count() != 1:
        raise invalid(f"it has K={K}, N={N} and block_size={block_size}")
    blocks, middle = dims.ceil_div(K, block_size), 1 << bits - 1

    def matrix(value: Value, columns: int) -> Tensor:
        return conform(value.tensor.reshape(-1), [N * columns]).reshape(N, columns)

    def codes(value: Value, count: int) -> Tensor:
        stored = matrix(value, dims.ceil_div(count * bits, 8))
        return bit_fields(stored, bits).flatten(1).slice(1, 0, count) % (1 << bits)

    own, offsets = matrix(scales, blocks), None
    if zero_points:
        is_packed = zero_points.dtype == np.uint8
        zeros = codes(zero_points, blocks) if is_packed else matrix(zero_points, blocks)
        offsets = (middle - zeros.cast(DType.F32)) * own
    weight = QuantizedTensor(codes(packed, blocks * block_size), own, middle, offsets)
    rows = padded(conform(x.tensor, [*[None] * (x.rank - 1), K]), -1, blocks * block_size)
    if accuracy_level == _ALLOWS_BYTES:
        product = linear_by_blocks(rows, weight, block_size)
    else:
        terms = linear_by_blocks(with_remainders(rows, block_size), weight, block_size)
        product = terms[..., 0, :] + terms[..., 1, :]
    return Value.rounded(product + conform(bias.tensor, [N]) if bias else product, x.dtype)


@operator("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(*operands: Value | None, **attributes: Any) -> recurrent.Results:
    """ONNX Runtime also rounds the input and each hidden state to bytes. Here they stay floats."""
    if len(operands) != 12:
        raise invalid(f"it takes 12 inputs, not {len(operands)}")
    x, w, r, *others, w_scale, w_zero, r_scale, r_zero = operands
    weights = _of_gates(w, w_scale, w_zero), _of_gates(r, r_scale, r_zero)
    return recurrent.lstm(x, *weights, *others, **{"input_forget": 0, **attributes})


def _of_gates(codes: Value | None, scale: Value | None, zero: Value | None) -> Value:
    """As `LSTM` takes them. A scale is for a direction, or for each of its outputs."""
    if not (codes and scale and zero):
        raise invalid("it lacks a weight, its scale or its zero point")
    rows = conform(codes.tensor, [None] * 3).transpose(1, 2)
    count, outputs, _ = rows.shape

    def for_each_row(each: Value) -> Value:
        spread = each.tensor.reshape(count, -1).expand([count, outputs])
        return Value(spread.flatten(0), each.dtype)

    flat = Value(rows.flatten(0, 1), codes.dtype)
    return Value(_real(flat, for_each_row(scale), for_each_row(zero), 0).tensor.reshape(rows.shape))
