"""Activations and softmax, with their backward operators."""

from __future__ import annotations

import math

from shapewright import tensor
from shapewright.importers.aten.operands import by_its_rule, converted, together, with_axis
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.values import Value, unsupported
from shapewright.tensor import DType, Tensor, maximum, where

_PLAIN = ("sigmoid", "silu", "hardsigmoid", "hardswish", "mish")


@operator(*_PLAIN)
def activation(x: Value, *, node: Site) -> Tensor:
    return tensor.ACTIVATIONS[node.name](converted(x, node.dtype))


@operator("relu", exact=True)
def relu(x: Value) -> Tensor:
    return tensor.relu(x.tensor) if x.tensor.dtype.is_float else maximum(x.tensor, 0)


@operator("leaky_relu")
def leaky_relu(x: Value, slope: float) -> Tensor:
    return tensor.leaky_relu(x.tensor, slope=slope)


@operator("elu")
def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Tensor:
    if input_scale != 1:
        raise unsupported("input_scale")
    result = tensor.elu(x.tensor, alpha=alpha)
    return result if scale == 1 else result * scale


@operator("softplus")
def softplus(x: Value, beta: float, threshold: float) -> Tensor:
    return tensor.softplus(x.tensor, beta=beta, threshold=threshold)


@operator("gelu")
def gelu(x: Value, *, approximate: str) -> Tensor:
    return (tensor.gelu if approximate == "none" else tensor.gelu_tanh)(x.tensor)


@operator("_softmax", "_log_softmax")
def softmax(x: Value, dim: int, _half_to_float: bool, *, node: Site) -> Tensor:
    x, normalise = with_axis(x), tensor.softmax if node.name == "_softmax" else tensor.log_softmax
    return normalise(x.tensor, axis=x.axis(dim))


@operator("_safe_softmax")
def safe_softmax(x: Value, dim: int, _dtype: object, *, node: Site) -> Tensor:
    scores = converted(with_axis(x), node.dtype)
    axis = scores.axis(dim)
    is_barred = scores.max(axis, keepdim=True) <= -math.inf
    return where(is_barred, 0, tensor.softmax(scores, axis=axis))


@operator("threshold_backward", exact=True)
def threshold_backward(g: Value, x: Value, threshold: float, *, node: Site) -> Tensor:
    slopes, values = together(node.dtype, g, x)
    if threshold == 0 and values.dtype is DType.F32:
        return where(values < 2.0**-149, 0, slopes)  # One comparison, which lets a NaN pass.
    return where(values <= threshold, 0, slopes)


@operator("gelu_backward")
def gelu_backward(g: Value, x: Value, *, approximate: str) -> Tensor | None:
    return by_its_rule(gelu(x, approximate=approximate), g)[0]


@operator("silu_backward")
def silu_backward(g: Value, x: Value) -> Tensor | None:
    return by_its_rule(tensor.silu(x.tensor), g)[0]


@operator("sigmoid_backward", "tanh_backward")
def curve_backward(g: Value, result: Value, *, node: Site) -> Tensor:
    slopes, y = together(node.dtype, g, result)
    return slopes * (1 - y * y if node.name == "tanh_backward" else y * (1 - y))


@operator("_softmax_backward_data", "_log_softmax_backward_data")
def softmax_backward(g: Value, result: Value, dim: int, _dtype: object, *, node: Site) -> Tensor:
    slopes, y = together(node.dtype, with_axis(g), with_axis(result))
    if node.name == "_softmax_backward_data":
        return y * (slopes - (slopes * y).sum(dim, keepdim=True))
    return slopes - y.exp() * slopes.sum(dim, keepdim=True)
