"""Pools over windows. An image may lack its batch axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapewright import dims, tensor
from shapewright.dims import Size
from shapewright.importers import floats
from shapewright.importers.aten.operands import (
    Ints,
    by_its_rule,
    on_both_sides,
    per_axis,
    pulled_back,
)
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.indexing import checked_indices
from shapewright.importers.values import Value, unsupported
from shapewright.ir.composites.pooling import window_margins
from shapewright.ir.composites.scattering import scatter_add
from shapewright.ir.composites.spatial import sliding_windows
from shapewright.tensor import Tensor, arange, minimum, where


def _rank(node: Site) -> int:
    return int(node.name.partition("pool")[2][0])


def _batched(x: Value, node: Site) -> Tensor:
    return x.tensor if x.rank == _rank(node) + 2 else x.tensor.unsqueeze(0)


def _like(result: Tensor, x: Value) -> Tensor:
    return result.reshape(result.shape[-x.rank :])


def _window(size: Ints, stride: Ints, padding: Ints, ceil_mode: bool, node: Site) -> dict[str, Any]:
    rank = _rank(node)
    return {
        "size": per_axis(size, rank),
        "stride": per_axis(stride or size, rank),
        "padding": on_both_sides(per_axis(padding, rank)),
        "ceil_mode": bool(ceil_mode),
    }


@operator("max_pool2d_with_indices", "max_pool3d_with_indices", exact=True)
def max_pool(
    x: Value,
    size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    *,
    node: Site,
) -> list[Tensor | None]:
    images, window = _batched(x, node), _window(size, stride, padding, ceil_mode, node)
    if not images.dtype.is_float:
        raise unsupported(x.dtype.name)
    gaps = per_axis(dilation, _rank(node))
    reach = tuple((n - 1) * gap + 1 for n, gap in zip(window["size"], gaps, strict=True))
    margins = window_margins(images, reach, window["stride"], window["padding"], bool(ceil_mode))
    taps = range(-len(gaps), 0)

    def windows(values: Tensor, filler: float) -> Tensor:
        return sliding_windows(values.pad(margins, filler), window["size"], window["stride"], gaps)

    cells = windows(images, -math.inf)
    greatest = tensor.max_pool(images, **window) if set(gaps) == {1} else cells.max(taps)
    if not node.wants(1):
        return [_like(greatest, x), None]
    area, nowhere = dims.product(images.shape[2:]), 2**62
    numbers = windows(arange(area).reshape(1, 1, *images.shape[2:]), nowhere)
    is_less = cells < greatest.reshape(*greatest.shape, *[1] * len(gaps))
    first = minimum(where(is_less, nowhere, numbers).min(taps), area - 1)
    last_nan = where(floats.is_nan(cells), minimum(numbers, area - 1), 0).max(taps)
    return [_like(greatest, x), _like(where(floats.is_nan(greatest), last_nan, first), x)]


@operator("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def max_pool_backward(
    g: Value,
    x: Value,
    size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    indices: Value,
    *,
    node: Site,
) -> Tensor:
    images = _batched(x, node)
    if set(per_axis(dilation, 1)) == {1}:
        pooled = tensor.max_pool(images, **_window(size, stride, padding, ceil_mode, node))
        (of_images,) = by_its_rule(pooled, g)
        assert of_images is not None
        return _like(of_images, x)
    planes, area = dims.product(images.shape[:2]), dims.product(images.shape[2:])
    places = (
        checked_indices(indices.tensor.reshape(planes, -1), area) + arange(planes)[:, None] * area
    )
    return scatter_add(g.tensor.reshape(places.shape), places, rows=planes * area).reshape(x.shape)


@operator("avg_pool2d", "avg_pool3d")
def avg_pool(
    x: Value,
    size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
    *,
    node: Site,
) -> Tensor:
    images, window = _batched(x, node), _window(size, stride, padding, ceil_mode, node)
    if divisor is None:
        return _like(
            tensor.avg_pool(images, count_include_pad=bool(count_include_pad), **window), x
        )
    cells = sliding_windows(
        images.pad(window_margins(images, **window)), window["size"], window["stride"]
    )
    return _like(cells.sum(range(-_rank(node), 0)) / divisor, x)


@operator("avg_pool2d_backward", "avg_pool3d_backward")
def avg_pool_backward(g: Value, x: Value, *options: Any, node: Site) -> Tensor:
    return pulled_back(lambda x: avg_pool(x, *options, node=node), g, x)[0]


@operator("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_avg_pool(x: Value, size: Sequence[Size], *, node: Site) -> Tensor:
    return _like(tensor.adaptive_avg_pool(_batched(x, node), size=per_axis(size, _rank(node))), x)


@operator("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def adaptive_avg_pool_backward(g: Value, x: Value, *, node: Site) -> Tensor:
    return pulled_back(lambda x: adaptive_avg_pool(x, g.shape[-_rank(node) :], node=node), g, x)[0]
