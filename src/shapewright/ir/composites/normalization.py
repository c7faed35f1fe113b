"""Normalisations. Variances are biased, and taken about the mean so that large values are safe."""

from __future__ import annotations

import math
from collections.abc import Sequence

from shapewright.dims import bounds
from shapewright.ir.composites.activations import relu
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.products import linear
from shapewright.ir.composites.spatial import per_channel, spatial_axes
from shapewright.ir.nodes import Shape
from shapewright.ir.tensor import Axes, Tensor, full, maximum, where

_Cotangents = list[Tensor | None]


def _mean_square(x: Tensor, axes: Axes) -> Tensor:
    return (x * x).mean(axes, keepdim=True)


def _inverse_length(x: Tensor, axes: Axes, eps: float) -> Tensor:
    return 1 / (_mean_square(x, axes) + eps).sqrt()


def _rescale(x: Tensor, axes: Axes, eps: float) -> Tensor:
    return x * _inverse_length(x, axes, eps)


def _standardize(x: Tensor, axes: Axes, eps: float) -> Tensor:
    return _rescale(x - x.mean(axes, keepdim=True), axes, eps)


def statistics(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor]:
    """The mean that a norm subtracts, and what it then scales by. Both keep their axes."""
    mean = x.mean(axes, keepdim=True)
    return mean, _inverse_length(x - mean, axes, eps)


def _vjp(
    g: Tensor, x: Tensor, weight: Tensor | None, shape: Shape, axes: Sequence[int], eps: float
) -> _Cotangents:
    return vjp_by_statistics(g, x, weight, shape, axes, *statistics(x, axes, eps))


def vjp_by_statistics(
    g: Tensor,
    x: Tensor,
    weight: Tensor | None,
    shape: Shape,
    axes: Sequence[int],
    mean: Tensor,
    scale: Tensor,
) -> _Cotangents:
    """The gradients of `x`, the weight and the bias for `_standardize` and then `_affine`.

    The weight lines up with `x` when it has `shape`. Two sums and one map read `g` and `x`, and of
    the forward pass only the statistics are kept.
    """
    gain = full(shape, 1, x.dtype) if weight is None else weight.reshape(shape)
    shared = {axis for axis, size in enumerate(shape) if size == 1}
    inner, outer = sorted(shared.intersection(axes)), sorted(set(axes) - shared)
    of_bias = g.sum(inner, keepdim=True)
    count = math.prod(x.shape[axis] for axis in axes)
    # `x - mean` would be stored, as the forward pass has it. Scaling each side leaves a rounding
    # error instead, which for a lone value would be the whole result, so there the factor is 0.
    factor = scale if bounds(count)[0] > 1 else where(full((), count, x.dtype) > 1, scale, 0)
    of_gain = (g * (x * factor - mean * factor)).sum(inner, keepdim=True)
    slope = (of_gain * gain).sum(outer, keepdim=True) * (scale / count) * -scale
    # The mean goes before scaling. For a lone value the scale is 1 / sqrt(eps), and this is 0.
    centred = g * gain - (of_bias * gain).sum(outer, keepdim=True) / count
    others = sorted(shared.difference(axes))
    return [centred * scale + (x * slope - mean * slope), of_gain.sum(others), of_bias.sum(others)]


def _along(x: Tensor, *axes: int) -> Shape:
    """The shape of a weight that varies along these axes of `x`."""
    return tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int) -> Tensor:
    def aligned(vector: Tensor) -> Tensor:
        require(vector.shape == (x.shape[axis],), f"{vector} does not match axis {axis} of {x}")
        return per_channel(vector, x) if axis == 1 else vector

    scaled = x if weight is None else x * aligned(weight)
    return scaled if bias is None else scaled + aligned(bias)


def _layer_norm_gradient(
    g: Tensor, y: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float
) -> _Cotangents:
    return _vjp(g, x, weight, _along(x, x.rank - 1), [x.rank - 1], eps)


@composite(gradient=_layer_norm_gradient)
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float
) -> Tensor:
    """Mean 0 and variance 1 along the last axis."""
    return _affine(_standardize(x, -1, eps), weight, bias, -1)


def _rms_norm_gradient(
    g: Tensor, y: Tensor, x: Tensor, weight: Tensor | None, *, eps: float
) -> _Cotangents:
    scale, gain = _inverse_length(x, -1, eps), 1 if weight is None else weight
    of_gain = g * scale * x
    slope = (of_gain * gain).mean(-1, keepdim=True) * (scale * -scale)
    return [g * (scale * gain) + x * slope, of_gain.sum(range(x.rank - 1))]


@composite(gradient=_rms_norm_gradient)
def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float) -> Tensor:
    """Mean square 1 along the last axis."""
    return _affine(_rescale(x, -1, eps), weight, None, -1)


@composite()
def l2_normalize(x: Tensor, *, axis: int, eps: float) -> Tensor:
    """`x` over its length along `axis`, or over `eps` if that is greater."""
    # relu changes no value. It stops the infinite gradient of the root at a vector of zeros.
    return x / maximum(relu((x * x).sum(axis, keepdim=True)).sqrt(), eps)


def _group_norm_gradient(
    g: Tensor,
    y: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    groups: int,
    eps: float,
) -> _Cotangents:
    g, x = g.unflatten(1, (groups, -1)), x.unflatten(1, (groups, -1))
    return _vjp(g, x, weight, _along(x, 1, 2), range(2, x.rank), eps)


@composite(gradient=_group_norm_gradient)
def group_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, groups: int, eps: float
) -> Tensor:
    """Mean 0 and variance 1 within each sample's `groups` blocks of channels."""
    require(groups > 0, "groups must be positive")
    grouped = x.unflatten(1, (groups, -1))
    normalized = _standardize(grouped, range(2, grouped.rank), eps)
    return _affine(normalized.reshape(x.shape), weight, bias, 1)


def _instance_norm_gradient(
    g: Tensor, y: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float
) -> _Cotangents:
    return _vjp(g, x, weight, _along(x, 1), spatial_axes(x), eps)


@composite(gradient=_instance_norm_gradient)
def instance_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float
) -> Tensor:
    """Mean 0 and variance 1 within each sample's channels."""
    return _affine(_standardize(x, spatial_axes(x), eps), weight, bias, 1)


def _batch_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.rank)]


def batch_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance: the very nodes that `batch_norm` decomposes into."""
    mean = x.mean(_batch_axes(x), keepdim=True)
    return mean.flatten(), _mean_square(x - mean, _batch_axes(x)).flatten()


def _batch_norm_gradient(
    g: Tensor, y: Tensor, x: Tensor, *operands: Tensor | None, eps: float
) -> _Cotangents | None:
    mean, _, weight, _ = operands
    if mean is not None:
        return None
    of_x, *of_affine = _vjp(g, x, weight, _along(x, 1), _batch_axes(x), eps)
    return [of_x, None, None, *of_affine]


@composite(gradient=_batch_norm_gradient)
def batch_norm(
    x: Tensor,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float,
) -> Tensor:
    """Normalise each channel by the given statistics, or by the batch's own if there are none."""
    require(x.rank >= 2, f"{x} has no channels")
    if mean is None or variance is None:
        require(mean is variance, "needs both statistics or neither")
        mean, variance = batch_moments(x)
    scale = (1 if weight is None else weight) / (variance + eps).sqrt()
    shift = -(mean * scale) if bias is None else bias - mean * scale
    return _affine(x, scale, shift, 1)


@composite(multiply_adds=lambda *_, **__: 0)
def spectral_normalize(weight: Tensor, left: Tensor, right: Tensor, *, axis: int) -> Tensor:
    """`weight` over its largest singular value, as a matrix with one row per entry of `axis`.

    `left` and `right` estimate the singular vectors. Training refines them before each use.
    """
    matrix = weight.transpose(0, axis).flatten(1)
    return weight / (left * linear(right, matrix)).sum()


def power_iteration(weight: Tensor, right: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Better estimates of the left and right singular vectors for `spectral_normalize`."""
    matrix = weight.transpose(0, axis).flatten(1)
    left = l2_normalize(linear(right, matrix), axis=0, eps=1e-12)
    return left, l2_normalize(linear(left, matrix.transpose(0, 1)), axis=0, eps=1e-12)
