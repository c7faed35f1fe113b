"""Activations, softmax and the regularisers. Gradients at kinks are PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from shapewright.ir.composites.arithmetic import clamp
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.randomness import random_mask
from shapewright.ir.nodes import DType, Shape
from shapewright.ir.tensor import Tensor, where


def _is_cut(x: Tensor) -> Tensor:
    """Comparing with the least positive float keeps NaN and gives gradient 0 at 0."""
    return x < (2.0**-149 if x.dtype is DType.F32 else math.ulp(0))


# A node that the forward pass and a gradient share must be stored between them. So this rule reads
# the result, which the next layer keeps anyway, and those of gelu share nothing but `x`.
@composite(gradient=lambda g, y, x: [where(_is_cut(y), 0, g)])
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`."""
    return where(_is_cut(x), 0, x)


@composite()
def leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    """`x`, times `slope` where it is negative."""
    return where(x > 0, x, x * slope)


@composite()
def prelu(x: Tensor, slopes: Tensor) -> Tensor:
    """`x`, times a slope where it is negative. There is one slope, or one for each channel."""
    require(x.rank >= 2 and slopes.shape in ((1,), x.shape[1:2]), f"{slopes} does not fit {x}")
    return where(x > 0, x, x * slopes.reshape(*slopes.shape, *(1,) * (x.rank - 2)))


@composite()
def elu(x: Tensor, *, alpha: float) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return where(x > 0, x, clamp(x, low=-math.inf, high=0).expm1() * alpha)


# Differentiating `1 / (1 + exp(-x))` step by step gives 0 * inf for very negative x, so each
# function that is built on it has a rule.
@composite(gradient=lambda g, y, x: [g * (y * (1 - y))])
def sigmoid(x: Tensor) -> Tensor:
    """The logistic function."""
    return 1 / ((-x).exp() + 1)


def _gated_slope(gate: Tensor, lever: Tensor) -> Tensor:
    """The derivative of `x * gate` for `gate = sigmoid(u)`, given `lever = x * du/dx`."""
    return gate * (lever * (1 - gate) + 1)


@composite(gradient=lambda g, y, x: [g * _gated_slope(sigmoid(x), x)])
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return x / ((-x).exp() + 1)


def _gelu_gradient(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    u = x * -math.sqrt(0.5)
    return [g * (0.5 - u.erf() * 0.5 + x * (-(u * u)).exp() * (1 / math.sqrt(2 * math.pi)))]


@composite(gradient=_gelu_gradient)
def gelu(x: Tensor) -> Tensor:
    """`x` times the normal distribution's cumulative probability at `x`."""
    return x * ((x * math.sqrt(0.5)).erf() * 0.5 + 0.5)


# (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def _gelu_tanh_gradient(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    curve = x * _GELU_CUBIC * x
    gate = sigmoid(x * (curve + _GELU_LINEAR))
    return [g * _gated_slope(gate, x * (curve * 3 + _GELU_LINEAR))]


@composite(gradient=_gelu_tanh_gradient)
def gelu_tanh(x: Tensor) -> Tensor:
    """The tanh approximation of `gelu`."""
    return x / ((x * (x * x * -_GELU_CUBIC - _GELU_LINEAR)).exp() + 1)


def quick_gelu(x: Tensor) -> Tensor:
    """The sigmoid approximation of `gelu`."""
    return x * sigmoid(x * 1.702)


@composite()
def hardsigmoid(x: Tensor) -> Tensor:
    """0 up to -3, 1 from 3 on, and a straight line between."""
    return relu(6 - relu(3 - x)) * (1 / 6)


@composite()
def hardswish(x: Tensor) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return x * hardsigmoid(x)


@composite()
def softplus(x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or plain `x` where `beta * x` is above `threshold`."""
    scaled = x if beta == 1 else x * beta
    curved = clamp(scaled, low=-math.inf, high=threshold).exp().log1p()
    return where(scaled > threshold, x, curved if beta == 1 else curved / beta)


@composite()
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return x * softplus(x).tanh()


@composite(gradient=lambda g, y, x, axis: [y * (g - (g * y).sum(axis, keepdim=True))])
def softmax(x: Tensor, *, axis: int) -> Tensor:
    """`exp(x)`, scaled to add up to 1 along `axis`."""
    weights = (x - x.max(axis, keepdim=True).detach()).exp()
    return weights * (1 / weights.sum(axis, keepdim=True))


@composite(gradient=lambda g, y, x, axis: [g - y.exp() * g.sum(axis, keepdim=True)])
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    """The logarithm of `softmax`."""
    shifted = x - x.max(axis, keepdim=True).detach()
    return shifted - shifted.exp().sum(axis, keepdim=True).log()


def _dropped(x: Tensor, key: Tensor | None, draws: Shape, p: float, *, rescale: bool) -> Tensor:
    require(0 <= p <= 1, "p must be a probability")
    if key is None or p == 0:
        return x
    # Multiplying, unlike selecting, keeps a NaN in a dropped place, as PyTorch does.
    kept = random_mask(key, draws, 1 - p)
    return x * (dropout_factors(kept, x.dtype, p) if rescale else kept.cast(x.dtype))


def dropout_factors(kept: Tensor, dtype: DType, p: float) -> Tensor:
    """What `dropout` multiplies by, given the bools that say which elements it keeps."""
    return kept.cast(dtype) * (1 / (1 - p)) if p < 1 else kept.cast(dtype)


@composite()
def dropout(x: Tensor, key: Tensor | None = None, *, p: float) -> Tensor:
    """In training, zero each element with probability `p` and scale up the others.

    The IR is in training where it has a `key` for `random_bits`.
    """
    return _dropped(x, key, x.shape, p, rescale=True)


@composite()
def drop_path(
    x: Tensor, key: Tensor | None = None, *, p: float, scale_by_keep: bool = True
) -> Tensor:
    """In training, zero each sample with probability `p`. `key` is as for `dropout`."""
    return _dropped(x, key, (*x.shape[:1], *(1,) * (x.rank - 1)), p, rescale=scale_by_keep)


ACTIVATIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    function.__name__: function
    for function in (
        *(relu, sigmoid, silu, gelu, gelu_tanh, quick_gelu, hardsigmoid, hardswish, mish),
        Tensor.tanh,
    )
}
"""The activations without arguments, by name."""
