"""Pools over windows and over whole images."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.onnx.operators.indexing import scatter_elements
from shapewright.importers.onnx.operators.sliding import MOST_SPATIAL_AXES, Ints, Window, is_same
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.values import Value, conform, fixed, invalid, is_empty, unsupported
from shapewright.ir.composites.spatial import pairs_by_axis
from shapewright.ir.tensor import Axes, Tensor, arange, full, minimum, where

_DISPUTED = "count_include_pad with both dilations and ceil_mode"


def _windows(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    ceil_mode: int = 0,
) -> tuple[Window, Window]:
    """The window as stated, and with the further padding that rounding up needs."""
    window = Window.of(x.rank - 2, kernel_shape, strides, dilations, pads).auto_padded(x, auto_pad)
    if not ceil_mode or is_same(auto_pad):
        return window, window
    padding = list(window.padding)
    for k, (step, reach) in enumerate(zip(window.stride, window.reach, strict=True)):
        after = fixed(padding[2 * k + 1])
        padding[2 * k + 1] = max(after, min(after + step, reach) - 1)  # None starts in padding.
    return window, replace(window, padding=tuple(padding))


def _composite_options(x: Value, stated: Window, whole: Window) -> dict[str, Any] | None:
    """None if the composites can't pool so."""
    if set(stated.dilation) != {1} or x.rank > 2 + MOST_SPATIAL_AXES or x.dtype.kind in "iu":
        return None
    options = {"size": stated.size, "stride": stated.stride, "padding": stated.padding}
    return {**options, "ceil_mode": whole != stated}


@operator("MaxPool")
def max_pool(
    x: Value, *, storage_order: int = 0, node: Site, **attributes: Any
) -> tuple[Tensor, Tensor | None]:
    stated, window = _windows(x, **attributes)
    cells = window.over(x.tensor, np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf)
    options = _composite_options(x, stated, window)
    greatest = tensor.max_pool(x.tensor, **options) if options else cells.max(window.taps)
    if not node.wants(1):
        return greatest, None
    batch, channels, *extents = x.tensor.shape
    area, ones, nowhere = math.prod(extents), [1] * len(extents), 2**62
    numbers = window.over(arange(area).reshape(1, 1, *extents), nowhere)
    is_less = cells < greatest.reshape(*greatest.shape, *ones)
    first = minimum(where(is_less, nowhere, numbers).min(window.taps), area - 1)
    if storage_order:
        by_columns = arange(area).reshape(extents[::-1]).permute(range(len(extents))[::-1])
        first = by_columns.flatten().gather(first)
    return greatest, first + arange(batch * channels).reshape(batch, channels, *ones) * area


@operator("AveragePool", limits=_DISPUTED)
def average_pool(x: Value, *, count_include_pad: int, **attributes: Any) -> Tensor:
    stated, window = _windows(x, **attributes)
    if options := _composite_options(x, stated, window):
        return tensor.avg_pool(x.tensor, count_include_pad=bool(count_include_pad), **options)
    if count_include_pad and window != stated and set(window.dilation) != {1}:
        # ONNX's own test counts the cells that rounding up adds, and ONNX Runtime does not.
        raise unsupported(_DISPUTED)
    counted = full((1, 1, *x.tensor.shape[2:]), 1, x.tensor.dtype)
    counted = counted.pad(pairs_by_axis(counted, stated.padding), 1 if count_include_pad else 0)
    further: list[Size] = [a - b for a, b in zip(window.padding, stated.padding, strict=True)]
    counts = replace(window, padding=tuple(further)).over(counted).sum(window.taps)
    return window.over(x.tensor).sum(window.taps) / counts


@operator("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints | None = None,
    pads: Ints | None = None,
) -> Value | Tensor:
    window = Window.of(x.rank - 2, kernel_shape, strides, None, pads)
    extents = [
        (extent - 1) * window.stride[k] + window.size[k] - sum(window.padding[2 * k : 2 * k + 2])
        for k, extent in enumerate(x.shape[2:])
    ]
    shape = output_shape.sizes() if output_shape else [*x.shape[:2], *extents]
    if is_empty(shape):
        return Value.empty(shape, x.dtype)
    zeros = Value.full([math.prod(shape)], Value.of(0, x.dtype))
    places, values = (
        Value(conform(indices.tensor, x.shape).flatten()),
        Value(x.tensor.flatten(), x.dtype),
    )
    return scatter_elements(zeros, places, values, axis=0).tensor.reshape(shape)


def _norm(x: Tensor, axes: Axes, p: float, keepdim: bool = False) -> Tensor:
    if p <= 0:
        raise invalid(f"p must be positive, not {p}")
    return (abs(x) ** p).sum(axes, keepdim) ** (1 / p)


@operator("LpPool")
def lp_pool(x: Value, *, p: int, **attributes: Any) -> Tensor:
    _, window = _windows(x, **attributes)
    return _norm(window.over(x.tensor), window.taps, p)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Tensor:
    return x.tensor.mean(range(2, x.rank), keepdim=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Tensor:
    return x.tensor.max(range(2, x.rank), keepdim=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int) -> Tensor:
    return _norm(x.tensor, range(2, x.rank), p, keepdim=True)
