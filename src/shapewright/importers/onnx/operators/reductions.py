"""Operators that fold axes away, or accumulate or normalise along one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shapewright import tensor
from shapewright.importers import floats, integers
from shapewright.importers.dtypes import integer_range
from shapewright.importers.onnx.operators.casts import converted
from shapewright.importers.onnx.operators.elementwise import absolute, real
from shapewright.importers.onnx.operators.logic import ordered
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.reductions import accumulated, product_along
from shapewright.importers.values import Value
from shapewright.tensor import DType, Tensor, scalar, where

Axes = Sequence[int]

_SHORT = 16
"""Up to this length, adding up each partial sum on its own costs less than the steps of a scan."""


def _sum(x: Value, axes: Axes) -> Tensor:
    return x.tensor.sum(axes, keepdim=True)


def _mean(x: Value, axes: Axes) -> Tensor:
    if x.tensor.dtype.is_float:
        return x.tensor.mean(axes, keepdim=True)
    total = x.tensor.cast(DType.I64).sum(axes, keepdim=True)
    count = scalar(math.prod(x.shape[axis] for axis in axes), total.dtype)
    return integers.divide(total, count, unsigned=x.dtype == np.uint64)


def _max(x: Value, axes: Axes) -> Tensor:
    return ordered(Value(ordered(x).max(axes, keepdim=True), x.dtype))


def _min(x: Value, axes: Axes) -> Tensor:
    return ordered(Value(ordered(x).min(axes, keepdim=True), x.dtype))


def _sum_of_squares(x: Tensor, axes: Axes) -> Tensor:
    return (x * x).sum(axes, keepdim=True)


def _log_sum_exp(x: Value, axes: Axes) -> Tensor:
    greatest = real(x).max(axes, keepdim=True)
    shift = where(floats.is_finite(greatest), greatest, 0)
    return (real(x) - shift).exp().sum(axes, keepdim=True).log() + shift


class _Reduction(NamedTuple):
    fold: Callable[[Value, Axes], Tensor]
    """It keeps the axes."""
    of_nothing: float


_REDUCTIONS = {
    "ReduceL1": _Reduction(lambda x, axes: absolute(x).sum(axes, keepdim=True), 0),
    "ReduceL2": _Reduction(lambda x, axes: _sum_of_squares(real(x), axes).sqrt(), 0),
    "ReduceLogSum": _Reduction(lambda x, axes: real(x).sum(axes, keepdim=True).log(), -math.inf),
    "ReduceLogSumExp": _Reduction(_log_sum_exp, -math.inf),
    "ReduceMax": _Reduction(_max, -math.inf),
    "ReduceMean": _Reduction(_mean, math.nan),
    "ReduceMin": _Reduction(_min, math.inf),
    "ReduceProd": _Reduction(product_along, 1),
    "ReduceSum": _Reduction(_sum, 0),
    "ReduceSumSquare": _Reduction(lambda x, axes: _sum_of_squares(x.tensor, axes), 0),
}


@operator(*_REDUCTIONS, uint64=True)
def reduce(
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
    node: Site,
) -> Value:
    reduction = _REDUCTIONS[node.op_type]
    folded = sorted({x.axis(axis) for axis in ([] if axes is None else axes.ints())})
    if not (folded or noop_with_empty_axes):
        folded = list(range(x.rank))
    shape = [1 if a in folded else n for a, n in enumerate(x.shape) if keepdims or a not in folded]
    if x.is_empty:
        return Value.full(shape, _nearest(reduction.of_nothing, x))
    result = reduction.fold(x, folded).reshape(shape)
    if result.dtype.is_float and not x.tensor.dtype.is_float:
        return converted(Value(result), x.dtype)
    return Value.rounded(result, x.dtype)


def _nearest(number: float, like: Value) -> Value:
    values = range(2) if like.dtype == np.bool_ else integer_range(like.dtype)
    if values:
        number = 0 if math.isnan(number) else min(max(number, values[0]), values[-1])
    return Value.of(number, like.dtype)


@operator("CumSum", "CumProd", uint64=True)
def accumulate(x: Value, axis: Value, *, exclusive: int, reverse: int, node: Site) -> Tensor:
    along = x.axis(axis.item())
    if node.op_type == "CumSum" and isinstance(n := x.shape[along], int) and 0 < n <= _SHORT:
        lead = (tensor.arange(n)[:, None] - tensor.arange(n)) * (-1 if reverse else 1)
        terms = where(lead >= exclusive, x.tensor.moveaxis(along, -1).unsqueeze(-2), 0)
        return terms.sum(-1).moveaxis(-1, along)
    combine, start = (Tensor.__add__, 0) if node.op_type == "CumSum" else (Tensor.__mul__, 1)
    if not reverse:
        return accumulated(x.tensor, along, combine, start, bool(exclusive))
    return accumulated(x.tensor.flip(along), along, combine, start, bool(exclusive)).flip(along)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    greater = tensor.maximum(a, b)
    added = greater + (-floats.magnitude(a - b)).exp().log1p()
    return where(floats.is_finite(greater), added, greater)


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Value, *, axis: int) -> Tensor:
    """In f64, or a long axis would round away what each element adds."""
    values = x.tensor.cast(DType.F64)
    return accumulated(values, x.axis(axis), _log_add_exp, -math.inf, exclusive=False)


def _hardmax(x: Tensor, *, axis: int) -> Tensor:
    first = tensor.argmax(x, axis=axis).unsqueeze(-1)
    return tensor.equal(first, tensor.arange(x.shape[axis])).moveaxis(-1, axis).cast(x.dtype)


def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    """The sum leaves out a maximum's own 1, which would round away a loss that is nearly 0."""
    shifted = x - x.max(axis, keepdim=True)
    is_below = shifted.cast(DType.BOOL)
    others = where(is_below, shifted.exp(), 0).sum(axis, keepdim=True)
    ties = (~is_below).cast(x.dtype).sum(axis, keepdim=True) - 1
    return shifted - (others + ties).log1p()


_NORMALISERS: dict[str, Callable[..., Tensor]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": _log_softmax,
    "Softmax": tensor.softmax,
}


@operator(*_NORMALISERS)
def normalise_trailing_axes(x: Value, *, axis: int, node: Site) -> Tensor:
    first = x.axis(axis)
    return _NORMALISERS[node.op_type](x.tensor.flatten(first), axis=first).reshape(x.tensor.shape)


@operator(*_NORMALISERS, since=13)
def normalise(x: Value, *, axis: int, node: Site) -> Tensor:
    return _NORMALISERS[node.op_type](x.tensor, axis=x.axis(axis))
