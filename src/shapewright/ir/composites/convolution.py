"""Convolutions and transposed convolutions over one to three axes."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size, bounds
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.spatial import (
    interleave,
    pairs_by_axis,
    per_channel,
    region,
    sliding_windows,
    spatial_axes,
)
from shapewright.ir.nodes import Shape
from shapewright.ir.tensor import Tensor, contract, full, stack

_Cotangents = tuple[Tensor, Tensor, Tensor | None]

_FEW_PHASES = 8  # Those of a volume that is doubled. Each phase is a kernel to compile.
_FEW_SHIFTS = 8
_MAX_PHASES = 2**16


def _conv_gradient(
    g: Tensor,
    result: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    padding: tuple[Size, ...],
    **rest: Any,
) -> _Cotangents | None:
    if not all(isinstance(size, int) for size in weight.shape):
        return None
    # The last cells of an axis may lie beyond every window, which output padding makes up for.
    stride, dilation = rest["stride"], rest["dilation"]
    padded = x.pad(pairs_by_axis(x, padding))
    unread = [
        (extent - 1 - (weight.shape[k + 2] - 1) * dilation[k]) % stride[k]
        for k, extent in enumerate(padded.shape[2:])
    ]
    if all(isinstance(amount, int) for amount in (*padding, *unread)):
        transpose = _by_rows if _reads_much_padding(g, x, weight, **rest) else conv_transpose
        to_x = transpose(g, weight, **{"padding": padding, "output_padding": unread, **rest})
    else:
        most = tuple(step - 1 for step in stride)
        whole = conv_transpose(g, weight, padding=(0,) * len(padding), output_padding=most, **rest)
        to_x = region(whole, padding[::2], x.shape[2:])
    return to_x, _weight_gradient(padded, g, weight, **rest), _bias_gradient(g, bias)


def _reads_much_padding(g: Tensor, x: Tensor, weight: Tensor, **options: Any) -> bool:
    """Whether a quarter of the rows that the transposed convolution reads would be its padding."""
    is_plain = options["groups"] == options["stride"][0] == options["dilation"][0] == 1
    taps, rows = weight.shape[2], g.shape[2]
    is_small = isinstance(rows, int) and isinstance(taps, int) and taps <= _FEW_SHIFTS
    return is_plain and is_small and bounds(3 * x.shape[2] - 4 * rows)[0] >= 0


def _by_rows(g: Tensor, weight: Tensor, *, padding: tuple[int, ...], **rest: Any) -> Tensor:
    """`conv_transpose`, with the first axis's taps as channels that are then shifted and added."""
    taps = weight.shape[2]
    assert isinstance(taps, int)
    filters = weight.flatten(1, 2).unsqueeze(2)
    rows = conv_transpose(g, filters, padding=(0, 0, *padding[2:]), **rest).unflatten(1, (-1, taps))
    first, *others = (rows[:, :, tap].pad({2: (tap, taps - 1 - tap)}) for tap in range(taps))
    whole = sum(others, first)
    return whole.slice(2, padding[0], whole.shape[2] - padding[0] - padding[1])


def _weight_gradient(
    padded: Tensor,
    g: Tensor,
    weight: Tensor,
    *,
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
) -> Tensor:
    """For a convolution of `padded` whose result has the gradient `g`: one contraction."""
    rank, grouped = len(stride), (groups,) if groups > 1 else ()
    windows = sliding_windows(padded, weight.shape[2:], stride, dilation)
    windows = windows.reshape(
        g.shape[0], *grouped, 1, weight.shape[1], *g.shape[2:], *weight.shape[2:]
    )
    outputs = g.unflatten(1, (*grouped, -1, 1))
    outputs = outputs.reshape(*outputs.shape, *(1,) * rank)
    return contract(windows, outputs, [0, *range(-2 * rank, -rank)]).reshape(weight.shape)


def _bias_gradient(g: Tensor, bias: Tensor | None) -> Tensor | None:
    return None if bias is None else g.sum((0, *range(2, g.rank)))


@composite(gradient=_conv_gradient)
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: tuple[int, ...],
    padding: tuple[Size, ...],
    dilation: tuple[int, ...],
    groups: int = 1,
) -> Tensor:
    """Cross-correlate `x` with `weight` `[out, in / groups, *kernel]`, reading zeros outside."""
    axes = spatial_axes(x, stride=stride, dilation=dilation)
    require(
        weight.rank == x.rank and weight.shape[1] * groups == x.shape[1],
        f"the weight {weight} does not fit {x} in {groups} group(s)",
    )
    batch, (out_channels, group_width, *kernel) = x.shape[0], weight.shape
    windows = sliding_windows(x.pad(pairs_by_axis(x, padding)), kernel, stride, dilation)
    positions = windows.shape[2 : x.rank]
    grouped = (groups,) if groups > 1 else ()
    windows = windows.unflatten(1, (*grouped, 1, group_width))
    filters = weight.unflatten(0, (*grouped, -1))
    filters = filters.reshape(1, *filters.shape[: -len(axes)], *(1,) * len(axes), *kernel)
    product = contract(windows, filters, [2 + len(grouped), *range(-len(axes), 0)])
    result = product.reshape(batch, out_channels, *positions)
    return result if bias is None else result + per_channel(bias, result)


class _Phase(NamedTuple):
    """What one axis of a transposed convolution reads for its outputs `r, r + stride, ...`."""

    taps: range
    first_input: int
    spacing: int

    @property
    def reach(self) -> int:
        return (len(self.taps) - 1) * self.spacing


def _phases(size: Size, stride: int, dilation: int, cropped: int) -> list[_Phase | None]:
    """Input `i` and tap `j` meet at output `i*stride + j*dilation - cropped`. None has no taps."""
    assert isinstance(size, int)
    common = math.gcd(stride, dilation)
    phases: list[_Phase | None] = []
    for target in range(cropped, cropped + stride):
        first = next((j for j in range(size) if (j * dilation - target) % stride == 0), size)
        taps = range(first, size, stride // common)
        start = (target - taps[-1] * dilation) // stride if taps else 0
        phases.append(_Phase(taps, start, dilation // common) if taps else None)
    return phases


def transposed_extents(
    x: Tensor,
    weight: Tensor,
    *,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    output_padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
) -> list[Size]:
    return [
        (extent - 1) * stride[k]
        + (weight.shape[k + 2] - 1) * dilation[k]
        + (1 + output_padding[k] - padding[2 * k] - padding[2 * k + 1])
        for k, extent in enumerate(x.shape[2:])
    ]


def _conv_transpose_gradient(
    g: Tensor,
    result: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    padding: tuple[int, ...],
    output_padding: tuple[int, ...],
    **rest: Any,
) -> _Cotangents:
    """The input's gradient is the convolution that this is the transpose of."""
    reached = g
    margins: list[int] = []
    for axis, (before, after) in pairs_by_axis(x, padding).items():
        tail = output_padding[axis - 2] - after
        reached = reached.slice(axis, 0, g.shape[axis] - max(tail, 0))
        margins += before, max(-tail, 0)
    return (
        conv(reached, weight, padding=tuple(margins), **rest),
        _weight_gradient(reached.pad(pairs_by_axis(x, margins)), x, weight, **rest),
        _bias_gradient(g, bias),
    )


@composite(
    gradient=_conv_transpose_gradient,
    multiply_adds=lambda x, weight, *_, **__: math.prod((*x.shape, *weight.shape[1:])),
)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    output_padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv`, with `weight` `[in, out / groups, *kernel]`. `padding` crops.

    Outputs that lie a stride apart use the same taps, so each such phase is a dense convolution
    of stride 1, and no product with an inserted zero is ever formed.
    """
    axes = spatial_axes(x, stride=stride, dilation=dilation)
    cropped = pairs_by_axis(x, padding)
    require(len(output_padding) == len(axes), "output_padding needs one amount per spatial axis")
    require(min(padding[::2]) >= 0 and groups > 0, "padding or groups is out of range")
    require(
        weight.rank == x.rank
        and weight.shape[0] == x.shape[1]
        and all(isinstance(size, int) for size in weight.shape),
        f"the weight {weight} does not fit {x}",
    )
    options: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    extents = transposed_extents(
        x, weight, padding=padding, output_padding=output_padding, **options
    )
    if _suits_one_product(weight.shape[2:], stride, dilation):
        result = region(_all_phases(x, weight, stride, groups), padding[::2], extents)
        return result if bias is None else result + per_channel(bias, result)
    if math.prod(stride) > _MAX_PHASES:
        message = f"the strides {list(stride)} multiply to more than the limit of {_MAX_PHASES:,}"
        raise ShapewrightError("E_RESOURCE", message)
    counts = [(extent + step - 1) // step for extent, step in zip(extents, stride, strict=True)]
    phases = [
        _phases(weight.shape[axis], stride[k], dilation[k], cropped[axis][0])
        for k, axis in enumerate(axes)
    ]
    halo = {axis: _halo(phases[k], counts[k] - x.shape[axis]) for k, axis in enumerate(axes)}
    padded = x.pad(halo)
    filters = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    blank = full((x.shape[0], filters.shape[0], *counts), 0, x.dtype)

    def compute(combination: tuple[_Phase | None, ...]) -> Tensor:
        source, taps, spacings = padded, filters, []
        for axis, count, phase in zip(axes, counts, combination, strict=True):
            if phase is None:
                return blank if bias is None else per_channel(bias, blank).expand(blank.shape)
            source = source.slice(axis, halo[axis][0] + phase.first_input, count + phase.reach)
            chosen = slice(phase.taps.start, None, phase.taps.step)
            taps = taps[(*[slice(None)] * axis, chosen)].flip(axis)
            spacings.append(phase.spacing)
        dense = {**options, "stride": (1,) * len(axes), "dilation": spacings}
        return conv(source, taps, bias, padding=(0, 0) * len(axes), **dense)

    parts = [compute(each) for each in itertools.product(*phases)]
    if len(parts) == 1:
        return parts[0]
    woven = interleave(stack(parts).moveaxis(0, -1).unflatten(-1, stride))
    return region(woven, (0,) * len(axes), extents)


def _suits_one_product(kernel: Shape, stride: tuple[int, ...], dilation: tuple[int, ...]) -> bool:
    """One product also computes the cropped cells, so it must waste few or save many kernels.

    A sequence is long, and loses only its two ends.
    """
    is_even = all(size % step == 0 for size, step in zip(kernel, stride, strict=True))
    is_worthwhile = kernel == stride or len(kernel) == 1 or math.prod(stride) > _FEW_PHASES
    return is_even and is_worthwhile and set(dilation) == {1}


def _all_phases(x: Tensor, weight: Tensor, stride: tuple[int, ...], groups: int) -> Tensor:
    """The uncropped result as one contraction, if every phase has the same number of taps."""
    rank, grouped = len(stride), (groups,) if groups > 1 else ()
    ones = (1,) * rank
    depths = [size // step for size, step in zip(weight.shape[2:], stride, strict=True)]
    taps = depths if set(depths) != {1} else []
    cells, filters = x, weight
    if taps:
        halo = {axis: (depth - 1, depth - 1) for axis, depth in enumerate(depths, start=2)}
        cells = sliding_windows(x.pad(halo), depths, ones)
        for axis, depth in enumerate(depths, start=2):
            filters = filters.unflatten(axis, (depth, -1)).flip(axis).moveaxis(axis, -1)
    # Both become [batch, *groups, in, out, *positions, *phases, *taps].
    positions, group_width = cells.shape[2 : x.rank], x.shape[1] // groups
    cells = cells.reshape(x.shape[0], *grouped, group_width, 1, *positions, *ones, *taps)
    filters = filters.reshape(1, *grouped, group_width, weight.shape[1], *ones, *stride, *taps)
    product = contract(cells, filters, [1 + len(grouped), *range(-len(taps), 0)])
    return interleave(product.flatten(1, 1 + len(grouped)))


def _halo(phases: list[_Phase | None], growth: Size) -> tuple[int, int]:
    """The zeros around the input that cover what every phase reads."""
    reading = [phase for phase in phases if phase is not None]
    before = [-phase.first_input for phase in reading]
    after = [phase.first_input + phase.reach + bounds(growth)[1] for phase in reading]
    return max([0, *before]), max([0, *after])
