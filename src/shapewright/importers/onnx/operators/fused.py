"""Convolutions and products to which ONNX Runtime's optimiser has joined an activation."""

from __future__ import annotations

from shapewright.importers.onnx.operators import activations
from shapewright.importers.onnx.operators.convolution import conv
from shapewright.importers.onnx.operators.microsoft import operator
from shapewright.importers.onnx.operators.products import gemm
from shapewright.importers.onnx.operators.sliding import Ints
from shapewright.importers.values import Value, conform, invalid, unsupported


def _activated(x: Value, activation: str, parameters: tuple[float, ...]) -> Value:
    if not activation:
        return Value.rounded(x.tensor, x.dtype)
    if activation.lower() not in activations.NAMED:
        raise unsupported(f"the activation {activation!r:.60}")
    function, names = activations.NAMED[activation.lower()]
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
