"""Convolutions, their transposes, and adding overlapping blocks into an image."""

from __future__ import annotations

import math

from shapewright import dims, tensor
from shapewright.dims import Size
from shapewright.importers.onnx.operators.sliding import (
    MOST_SPATIAL_AXES,
    Ints,
    Window,
    checked,
    halves,
    is_same,
)
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, conform, fixed, invalid, unsupported
from shapewright.tensor import Tensor, arange, maximum, minimum, where

_LIMITS = "over three spatial axes"


def _filters(x: Value, weight: Value, kernel_shape: Ints | None, group: int) -> Ints:
    """The weight's shape."""
    if x.rank > 2 + MOST_SPATIAL_AXES:
        raise unsupported(f"a convolution {_LIMITS}")
    shape = tuple(map(fixed, weight.shape))
    if not (x.rank == weight.rank > 2 and group > 0 and shape[0] % group == 0):
        raise invalid(f"the weight {weight} does not fit {x} in {group} group(s)")
    if kernel_shape and kernel_shape != shape[2:]:
        raise invalid(f"kernel_shape is {list(kernel_shape)!s:.80}, but the weight is {weight}")
    return shape


def _with_channels(x: Value, count: int) -> Tensor:
    return conform(x.tensor, [None, count, *[None] * (x.rank - 2)])


@operator("Conv", limits=_LIMITS)
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> Tensor:
    shape = _filters(x, weight, kernel_shape, group)
    window = Window.of(x.rank - 2, shape[2:], strides, dilations, pads).auto_padded(x, auto_pad)
    return tensor.conv(
        _with_channels(x, shape[1] * group),
        conform(weight.tensor, shape),
        conform(bias.tensor, shape[:1]) if bias else None,
        stride=window.stride,
        padding=window.padding,
        dilation=window.dilation,
        groups=group,
    )


@operator("ConvTranspose", limits=_LIMITS)
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> Tensor:
    shape, rank = _filters(x, weight, kernel_shape, group), x.rank - 2
    window = Window.of(rank, shape[2:], strides, dilations, None if auto_pad == "VALID" else pads)
    added = list(checked("output_padding", output_padding, rank, least=0))
    cropped = list(window.padding)
    if is_same(auto_pad) or output_shape:
        # Some exporters state the batch and the channels too.
        stated = output_shape and checked("output_shape", output_shape[-rank:], rank)
        for k, (extent, step) in enumerate(zip(x.shape[2:], window.stride, strict=True)):
            wanted = stated[k] if stated else extent * step
            excess = fixed((extent - 1) * step + window.reach[k] + added[k] - wanted)
            cropped[2 * k : 2 * k + 2] = halves(max(excess, 0), auto_pad)
            added[k] += max(-excess, 0)
    return tensor.conv_transpose(
        _with_channels(x, shape[0]),
        conform(weight.tensor, shape),
        conform(bias.tensor, [shape[1] * group]) if bias else None,
        stride=window.stride,
        padding=tuple(map(fixed, cropped)),
        output_padding=tuple(added),
        dilation=window.dilation,
        groups=group,
    )


@operator("Col2Im")
def col2im(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> Tensor:
    extents = image_shape.sizes()
    window = Window.of(len(extents), block_shape.ints(), strides, dilations, pads)
    counts = [
        (extent + sum(window.padding[2 * k : 2 * k + 2]) - window.reach[k]) // window.stride[k] + 1
        for k, extent in enumerate(extents)
    ]
    block = math.prod(window.size)
    columns = conform(x.tensor, [None, x.tensor.shape[1] // block * block, math.prod(counts)])
    image = columns.reshape(columns.shape[0], columns.shape[1] // block, *window.size, *counts)
    for k, extent in enumerate(extents):
        # The taps of the next axis are at 2, and its blocks follow the axes that are done.
        blocks = image.moveaxis(2 + len(extents), 0).moveaxis(3, 1)
        image = _overlap_add(blocks, window, k, extent).moveaxis(0, 1 + len(extents))
    return image


def _overlap_add(blocks: Tensor, window: Window, k: int, extent: Size) -> Tensor:
    """From `[blocks, taps, ...]` to `[extent, ...]`. A cell reads the blocks that cover it."""
    step, gap, reach = window.stride[k], window.dilation[k], window.reach[k]
    cells, behind = arange(extent) + window.padding[2 * k], arange(dims.ceil_div(reach, step))
    block, offset = cells // step - behind[:, None], cells % step + behind[:, None] * step
    covers = (block > -1) & (block < blocks.shape[0]) & (offset < reach) & (offset % gap < 1)
    rows = blocks.flatten(0, 1)
    read = rows.gather(
        minimum(maximum(block * window.size[k] + offset // gap, 0), rows.shape[0] - 1)
    )
    return where(covers.reshape(*covers.shape, *[1] * (rows.rank - 1)), read, 0).sum(0)
