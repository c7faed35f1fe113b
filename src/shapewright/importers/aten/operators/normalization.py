"""Normalisations. Each also gives the statistics that its backward operator takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shapewright import dims, tensor
from shapewright.dims import Size
from shapewright.importers.aten.operands import Ints
from shapewright.importers.aten.table import operator
from shapewright.importers.values import Value, conform, unsupported
from shapewright.ir.composites.normalization import batch_moments, statistics, vjp_by_statistics
from shapewright.tensor import Tensor, scalar

_Results = list[Tensor | None]


def _vectors(x: Tensor, axis: int, *values: Value | None) -> list[Any]:
    """Each value that is given, as a vector along an axis of `x`."""
    flat = (None if each is None else each.tensor.reshape(-1) for each in values)
    return [None if each is None else conform(each, [x.shape[axis]]).cast(x.dtype) for each in flat]


def _backward(
    g: Value, x: Tensor, weight: Value | None, along: Ints, over: Ints, mean: Value, scale: Value
) -> list[Any]:
    """The weight varies `along` some axes of `x`, and the statistics are taken `over` some."""
    shape = tuple(size if axis in along else 1 for axis, size in enumerate(x.shape))
    kept = [1 if axis in over else size for axis, size in enumerate(x.shape)]
    moments = (each.tensor.reshape(kept).cast(x.dtype) for each in (mean, scale))
    gain = weight.tensor.cast(x.dtype) if weight else None
    return vjp_by_statistics(g.tensor.reshape(x.shape), x, gain, shape, over, *moments)


@operator("native_layer_norm")
def layer_norm(
    x: Value, shape: Sequence[Size], weight: Value | None, bias: Value | None, eps: float
) -> _Results:
    rows = x.tensor.flatten(-len(shape))
    result = tensor.layer_norm(rows, *_vectors(rows, -1, weight, bias), eps=eps)
    kept = (*rows.shape[:-1], *[1] * len(shape))
    return [result.reshape(x.shape), *(each.reshape(kept) for each in statistics(rows, [-1], eps))]


@operator("native_layer_norm_backward")
def layer_norm_backward(
    g: Value,
    x: Value,
    shape: Sequence[Size],
    mean: Value,
    scale: Value,
    weight: Value | None,
    *_: object,
) -> _Results:
    rows = x.tensor.flatten(-len(shape))
    of_x, *others = _backward(g, rows, weight, [rows.rank - 1], [rows.rank - 1], mean, scale)
    return [of_x.reshape(x.shape), *(each.reshape(x.shape[-len(shape) :]) for each in others)]


@operator("native_group_norm")
def group_norm(x: Value, weight: Value | None, bias: Value | None, *options: Any) -> _Results:
    *_, groups, eps = options
    result = tensor.group_norm(
        x.tensor, *_vectors(x.tensor, 1, weight, bias), groups=groups, eps=eps
    )
    moments = statistics(x.tensor.unflatten(1, (groups, -1)), range(2, x.rank + 1), eps)
    return [result, *(each.reshape(x.shape[0], groups) for each in moments)]


@operator("native_group_norm_backward")
def group_norm_backward(
    g: Value, x: Value, mean: Value, scale: Value, weight: Value | None, *options: Any
) -> _Results:
    grouped = x.tensor.unflatten(1, (options[-2], -1))
    of_x, *others = _backward(g, grouped, weight, [1, 2], range(2, grouped.rank), mean, scale)
    return [of_x.reshape(x.shape), *(each.flatten() for each in others)]


def _batch_axes(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


@operator("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    eps: float,
) -> _Results:
    vectors = _vectors(x.tensor, 1, mean, variance, weight, bias)
    return [tensor.batch_norm(x.tensor, *vectors, eps=eps), None, None]


@operator("_native_batch_norm_legit.no_stats")
def batch_norm_by_batch(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    is_training: bool,
    _momentum: float,
    eps: float,
) -> _Results:
    if not is_training:
        raise unsupported("eval mode without statistics")
    result = tensor.batch_norm(x.tensor, None, None, *_vectors(x.tensor, 1, weight, bias), eps=eps)
    mean, variance = batch_moments(x.tensor)
    return [result, mean, 1 / (variance + eps).sqrt()]


@operator("_native_batch_norm_legit_functional")
def batch_norm_updating(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    is_training: bool,
    momentum: float,
    eps: float,
) -> _Results:
    """The running statistics come last."""
    olds = _vectors(x.tensor, 1, mean, variance)
    if not is_training:
        return [*batch_norm(x, weight, bias, mean, variance, momentum, eps), *olds]
    own_mean, own_variance = batch_moments(x.tensor)
    count = scalar(dims.product(x.shape[axis] for axis in _batch_axes(x)), own_mean.dtype)
    pairs = zip(olds, (own_mean, own_variance * (count / (count - 1))), strict=True)
    running = [old * (1 - momentum) + new * momentum for old, new in pairs]
    return [*batch_norm_by_batch(x, weight, bias, True, momentum, eps), *running]


@operator("native_batch_norm_backward", empties=True)
def batch_norm_backward(
    g: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    scale: Value,
    is_training: bool,
    eps: float,
    _wanted: object,
) -> _Results:
    """In eval mode the batch's statistics are empty."""
    axes = _batch_axes(x)
    if x.is_empty:
        raise unsupported("an empty operand")
    if is_training:
        of_x, *others = _backward(g, x.tensor, weight, [1], axes, mean, scale)
        return [of_x, *(each.flatten() for each in others)]
    slopes, column = conform(g.tensor, x.shape), (-1, *[1] * (x.rank - 2))
    centre, variance, gain = _vectors(x.tensor, 1, running_mean, running_variance, weight)
    factor = 1 / (variance + eps).sqrt()
    of_gain = (slopes * (x.tensor - centre.reshape(column))).sum(axes) * factor
    return [
        slopes * (factor if gain is None else factor * gain).reshape(column),
        of_gain,
        slopes.sum(axes),
    ]


@operator("_weight_norm_interface_backward")
def weight_norm_backward(
    g: Value, direction: Value, gain: Value, length: Value, dim: int
) -> _Results:
    v, axes = direction.tensor, [axis for axis in range(g.rank) if axis != g.axis(dim)]
    along = (g.tensor * v).sum(axes, keepdim=True)
    gains, lengths = (each.tensor.reshape(along.shape) for each in (gain, length))
    of_direction = (g.tensor - v * (along / (lengths * lengths))) * (gains / lengths)
    return [of_direction, (along / lengths).reshape(gain.shape)]
