"""Activations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from shapewright import tensor
from shapewright.importers.floats import magnitude
from shapewright.importers.onnx.operators.elementwise import real
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, broadcast, invalid
from shapewright.tensor import DType, Tensor, where


@operator("Relu", exact=True)
def relu(x: Value) -> Tensor:
    return tensor.relu(x.tensor) if x.tensor.dtype.is_float else tensor.maximum(x.tensor, 0)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Tensor:
    return tensor.leaky_relu(x.tensor, slope=alpha)


@operator("PRelu", uint64=True)
def prelu(x: Value, slope: Value) -> Tensor:
    values, slopes = broadcast(x, slope)
    return values if x.dtype == np.uint64 else where(values < 0, values * slopes, values)


@operator("ThresholdedRelu", exact=True)
def thresholded_relu(x: Value, *, alpha: float) -> Tensor:
    return where(x.tensor > alpha, x.tensor, 0)


@operator("Shrink")
def shrink(x: Value, *, bias: float, lambd: float) -> Tensor:
    values = real(x)
    return where(values < -lambd, values + bias, where(values > lambd, values - bias, 0))


@operator("Elu")
def elu(x: Value, *, alpha: float) -> Tensor:
    return tensor.elu(x.tensor, alpha=alpha)


@operator("Selu")
def selu(x: Value, *, alpha: float, gamma: float) -> Tensor:
    return tensor.elu(x.tensor, alpha=alpha) * gamma


@operator("Celu")
def celu(x: Value, *, alpha: float) -> Tensor:
    return where(x.tensor > 0, x.tensor, (x.tensor / alpha).expm1() * alpha)


@operator("Sigmoid")
def sigmoid(x: Value) -> Tensor:
    return tensor.sigmoid(x.tensor)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Tensor:
    return tensor.clamp(x.tensor * alpha + beta, low=0, high=1)


@operator("HardSwish")
def hard_swish(x: Value) -> Tensor:
    return x.tensor * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@operator("Swish")
def swish(x: Value, *, alpha: float) -> Tensor:
    return tensor.silu(x.tensor) if alpha == 1 else x.tensor * tensor.sigmoid(x.tensor * alpha)


@operator("Gelu")
def gelu(x: Value, *, approximate: str) -> Tensor:
    if approximate not in ("none", "tanh"):
        raise invalid(f"there is no approximation {approximate!r:.60}")
    return (tensor.gelu if approximate == "none" else tensor.gelu_tanh)(x.tensor)


@operator("Softplus")
def softplus(x: Value) -> Tensor:
    return tensor.softplus(x.tensor, threshold=40.0 if x.tensor.dtype is DType.F64 else 20.0)


@operator("Mish")
def mish(x: Value) -> Tensor:
    return tensor.mish(x.tensor)


@operator("Softsign")
def softsign(x: Value) -> Tensor:
    return x.tensor / (magnitude(x.tensor) + 1)


NAMED: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "affine": (lambda x, alpha, beta: x.tensor * alpha + beta, {"alpha": 1, "beta": 0}),
    "clip": (
        lambda x, low, high: tensor.clamp(x.tensor, low=low, high=high),
        {"low": -np.inf, "high": np.inf},
    ),
    "elu": (elu, {"alpha": 1}),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "hardswish": (hard_swish, {}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "relu": (relu, {}),
    "scaledtanh": (
        lambda x, alpha, beta: (x.tensor * beta).tanh() * alpha,
        {"alpha": 1, "beta": 1},
    ),
    "selu": (selu, {"alpha": 1.6732632, "gamma": 1.050701}),
    "sigmoid": (sigmoid, {}),
    "softplus": (softplus, {}),
    "softsign": (softsign, {}),
    "tanh": (lambda x: x.tensor.tanh(), {}),
    "thresholdedrelu": (thresholded_relu, {"alpha": 1}),
}
"""Those that another node may name, in lower case, with their parameters' order and defaults."""
