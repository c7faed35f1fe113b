"""Convolutions and products to which ONNX Runtime's optimiser has joined an activation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shapewright import tensor
from shapewright.importers.onnx import table
from shapewright.importers.onnx.operators import activations
from shapewright.importers.onnx.operators.convolution import conv
from shapewright.importers.onnx.operators.products import gemm
from shapewright.importers.onnx.operators.sliding import Ints
from shapewright.importers.values import Value, conform, invalid, unsupported
from shapewright.tensor import Tensor

operator = partial(table.operator, domain="com.microsoft")

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x.tensor, ()),
    "Clip": (lambda x, low, high: tensor.clamp(x.tensor, low=low, high=high), ("low", "high")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "Relu": (activations.relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (lambda x: x.tensor.tanh(), ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}
"""Each with the names of its parameters, in the order in which a node lists them."""


def _activated(x: Value, activation: str, parameters: tuple[float, ...]) -> Value:
    if activation not in _ACTIVATIONS:
        raise unsupported(f"the activation {activation!r:.60}")
    function, names = _ACTIVATIONS[activation]
    if len(parameters) < len(names):
        raise invalid(f"the activation {activation} needs {' and '.join(names)}")
    return Value.rounded(function(x, **dict(zip(names, parameters, strict=False))), x.dtype)


@operator("FusedConv")
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> Value:
    total = conv(
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        group=group,
        kernel_shape=kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
    )
    if skip:
        total = total + conform(skip.tensor, total.shape)
    return _activated(Value(total, x.dtype), activation, activation_params)


@operator("FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    product = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    stated = (activation_alpha, activation_beta, activation_gamma)
    return _activated(
        Value(product, a.dtype), activation, tuple(n for n in stated if n is not None)
    )
