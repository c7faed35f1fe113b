"""Operators that fold axes away, or accumulate along one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from shapewright import dims, tensor
from shapewright.dims import Size
from shapewright.importers.aten.operands import Ints, converted, merged_axes, with_axis
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.reductions import (
    accumulated,
    greatest_positions,
    integer_keys,
    product_along,
)
from shapewright.importers.values import Value, unsupported
from shapewright.ir.tensor.core import reversed_order
from shapewright.tensor import DType, Tensor, arange, maximum, scalar, where

_Axes = int | Ints | None


def _ordered(x: Value) -> Tensor:
    return x.tensor.cast(DType.I32) if x.dtype == np.bool_ else x.tensor


def _total(x: Tensor, axes: Ints) -> Tensor:
    if list(axes) == [0] and len(merged := merged_axes(x)) > 1:  # A bias's gradient.
        return x.unflatten(0, merged).sum(range(len(merged)))
    return x.sum(axes, keepdim=True)


def _greatest(x: Tensor, axes: Ints) -> Tensor:
    return _ordered(Value(x)).max(axes, keepdim=True)


def _least(x: Tensor, axes: Ints) -> Tensor:
    return _ordered(Value(x)).min(axes, keepdim=True)


_FOLDS: dict[str, Callable[[Tensor, Ints], Tensor]] = {
    "sum": _total,
    "mean": lambda x, axes: x.mean(axes, keepdim=True),
    "prod": lambda x, axes: product_along(Value(x), axes),
    **dict.fromkeys(("amax", "max", "any"), _greatest),
    **dict.fromkeys(("amin", "min", "all"), _least),
}


def _folded(x: Value, named: _Axes) -> list[int]:
    """No axes means all."""
    axes = [named] if isinstance(named, int) else named or range(x.rank)
    return sorted({x.axis(axis) for axis in axes})


def _kept(result: Tensor, x: Value, axes: Ints, keepdim: bool) -> Tensor:
    return result.reshape(
        [1 if a in axes else n for a, n in enumerate(x.shape) if keepdim or a not in axes]
    )


@operator(
    "sum.default|dim_IntList",
    "mean.default|dim",
    "prod.default|dim_int",
    "amax",
    "amin",
    "max",
    "min",
    "any.default|dim|dims",
    "all.default|dim|dims",
)
def fold(x: Value, named: _Axes = None, keepdim: bool = False, *, node: Site) -> Tensor:
    x = with_axis(x)
    is_logical = node.name in ("any", "all")
    axes = [] if is_logical and named == [] else _folded(x, named)
    values = x.tensor.cast(DType.BOOL) if is_logical else converted(x, node.dtype)
    return _kept(_FOLDS[node.name](values, axes), x, axes, keepdim)


@operator("var.correction", "var_mean.correction")
def variance(
    x: Value, named: _Axes, *, correction: float | None, keepdim: bool, node: Site
) -> Tensor | list[Tensor]:
    x = with_axis(x)
    axes = _folded(x, named)
    mean, count = x.tensor.mean(axes, keepdim=True), dims.product(x.shape[axis] for axis in axes)
    freedom = maximum(scalar(count, mean.dtype) - (1 if correction is None else correction), 0)
    spread = _kept(((x.tensor - mean) ** 2).sum(axes) / freedom, x, axes, keepdim)
    return spread if node.name == "var" else [spread, _kept(mean, x, axes, keepdim)]


@operator("argmax", "argmin")
def arg_extreme(x: Value, dim: int | None, keepdim: bool, *, node: Site) -> Tensor:
    x = with_axis(x)
    keys = _ordered(x) if node.name.endswith("max") else reversed_order(_ordered(x))
    found = (
        tensor.argmax(keys.flatten(), axis=0)
        if dim is None
        else tensor.argmax(keys, axis=x.axis(dim))
    )
    return _kept(found, x, _folded(x, dim), keepdim)


@operator("max.dim", "min.dim")
def extreme(x: Value, dim: int, keepdim: bool, *, node: Site) -> list[Tensor]:
    return [each(x, dim, keepdim, node=node) for each in (fold, arg_extreme)]


@operator("cumsum", "cumprod")
def running(x: Value, dim: int, *, node: Site) -> Tensor:
    """As in PyTorch, floats accumulate in float64."""
    values = converted(with_axis(x), node.dtype)
    wide = values.cast(DType.F64) if values.dtype.is_float else values
    combine, start = (Tensor.__add__, 0) if node.name == "cumsum" else (Tensor.__mul__, 1)
    return accumulated(wide, wide.axis(dim), combine, start, exclusive=False)


_MAX_SELECTED = 16
"""Each of these takes two passes over the axis."""
_MAX_SORTED = 1024
"""Sorting compares every pair."""


@operator("sort.default|stable", exact=True)
def sort(
    x: Value,
    axis: int = -1,
    is_descending: bool = False,
    *,
    dim: int | None = None,
    descending: bool = False,
    stable: bool | None = None,
) -> list[Tensor]:
    """One overload takes its arguments by position, and the other by name."""
    axis = axis if dim is None else dim
    return top_k(x, with_axis(x).shape[axis], axis, is_descending or descending)


@operator("topk", exact=True)
def top_k(x: Value, count: Size, dim: int, largest: bool, _sorted: bool = True) -> list[Tensor]:
    x = with_axis(x)
    keys = integer_keys(_ordered(x)).moveaxis(dim, -1)
    keys, extent = keys if largest else reversed_order(keys), keys.shape[-1]
    if isinstance(count, int) and count <= _MAX_SELECTED:
        positions = greatest_positions(keys, count)
    elif isinstance(extent, int) and extent <= _MAX_SORTED:
        own, others, places = keys.unsqueeze(-1), keys.unsqueeze(-2), arange(extent, DType.I32)
        is_ahead = (others > own) | ((others >= own) & (places < places.unsqueeze(1)))
        ranks = is_ahead.cast(DType.I32).sum(-1).unsqueeze(-2)
        is_next = tensor.equal(ranks, arange(count, DType.I32).unsqueeze(1))
        positions = where(is_next, arange(extent), 0).max(-1)
    else:
        raise unsupported(f"sorting an axis that varies, or one of over {_MAX_SORTED:,}")
    positions = positions.moveaxis(-1, dim)
    return [tensor.take_along(x.tensor, positions, axis=x.axis(dim)), positions]
