"""Pooling over one to three axes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from shapewright.dims import Size
from shapewright.ir.composites.declaration import composite
from shapewright.ir.composites.spatial import pairs_by_axis, spatial_axes
from shapewright.ir.tensor import Tensor, concat, full

_Ints = tuple[int, ...]


def _margins(
    x: Tensor, size: _Ints, stride: _Ints, padding: _Ints, ceil_mode: bool
) -> dict[int, tuple[int, int]]:
    """The padding that the windows need. Rounding up adds none that a whole window fits in."""
    spatial_axes(x, size=size, stride=stride)
    return {
        axis: (before, max(after, min(after + step, width) - 1) if ceil_mode else after)
        for (axis, (before, after)), width, step in zip(
            pairs_by_axis(x, padding).items(), size, stride, strict=True
        )
    }


def _windows(x: Tensor, size: _Ints, stride: _Ints) -> Tensor:
    for axis, (width, step) in enumerate(zip(size, stride, strict=True), start=2):
        x = x.window(axis, width, step)
    return x


def _torch_call(name: str, options: Mapping[str, Any], rest: str = "") -> str | None:
    """The call, if PyTorch takes this padding: symmetric, and at most half a window."""
    size, before, after = options["size"], options["padding"][::2], options["padding"][1::2]
    if before != after or any(2 * cells > width for cells, width in zip(before, size, strict=True)):
        return None
    fields = f"{{x}}, {{size}}, {{stride}}, {before}, ceil_mode={{ceil_mode}}{rest}"
    return f"F.{name}{len(size)}d({fields})"


def _max_pool_in_torch(x: Tensor, **options: Any) -> str | Tensor:
    if call := _torch_call("max_pool", options):
        return call
    unpadded = {**options, "padding": (0,) * len(options["padding"]), "ceil_mode": False}
    return max_pool(x.pad(_margins(x, **options), -math.inf), **unpadded)


@composite(torch=_max_pool_in_torch)
def max_pool(
    x: Tensor, *, size: _Ints, stride: _Ints, padding: _Ints, ceil_mode: bool = False
) -> Tensor:
    """The maximum of each window. Padding counts as minus infinity."""
    padded = x.pad(_margins(x, size, stride, padding, ceil_mode), -math.inf)
    return _windows(padded, size, stride).max(range(-len(size), 0))


def _avg_pool_in_torch(x: Tensor, **options: Any) -> str | None:
    if x.rank == 5 and any(options["padding"]):
        return None  # avg_pool3d refuses an input that is smaller than a window until it is padded.
    return _torch_call("avg_pool", options, ", count_include_pad={count_include_pad}")


@composite(torch=_avg_pool_in_torch)
def avg_pool(
    x: Tensor,
    *,
    size: _Ints,
    stride: _Ints,
    padding: _Ints,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. Padding is zeros, which count only if `count_include_pad`."""
    margins, taps = _margins(x, size, stride, padding, ceil_mode), range(-len(size), 0)
    total = _windows(x.pad(margins), size, stride).sum(taps)
    counted = pairs_by_axis(x, padding if count_include_pad else (0,) * len(padding))
    if counted == margins:
        return total / math.prod(size)
    ones = full((1, 1, *(x.shape[axis] + sum(counted[axis]) for axis in counted)), 1, x.dtype)
    uncounted = {
        axis: (before - counted[axis][0], after - counted[axis][1])
        for axis, (before, after) in margins.items()
    }
    return total / _windows(ones.pad(uncounted), size, stride).sum(taps)


def _adaptive_in_torch(x: Tensor, *, size: _Ints) -> str | None:
    # The older ONNX exporter takes this call only where it is an ordinary pool.
    is_regular = all(
        isinstance(extent, int) and extent % count == 0
        for extent, count in zip(x.shape[2:], size, strict=True)
    )
    call = f"F.adaptive_avg_pool{len(size)}d({{x}}, {{size}})"
    return call if is_regular or set(size) == {1} else "adaptive_avg_pool({x}, {size})"


@composite(
    torch=_adaptive_in_torch,
    torch_helper="""
def adaptive_avg_pool(x, size):
    if not torch.jit.is_tracing():
        return getattr(F, f"adaptive_avg_pool{len(size)}d")(x, size)
    for axis, count in enumerate(size, start=2):
        extent = x.shape[axis]
        ends = [(i * extent + count - 1) // count for i in range(1, count + 1)]
        spans = [(i * extent // count, end) for i, end in enumerate(ends)]
        x = torch.cat([x.narrow(axis, a, b - a).mean(axis, keepdim=True) for a, b in spans], axis)
    return x
""",
)
def adaptive_avg_pool(x: Tensor, *, size: _Ints) -> Tensor:
    """Average each axis down, or up, to `size`. Neighbouring spans overlap by at most one cell."""
    for axis, count in zip(spatial_axes(x, size=size), size, strict=True):
        extent: Size = x.shape[axis]
        if extent % count == 0:
            x = x if extent == count else x.unflatten(axis, (count, -1)).mean(axis + 1)
            continue
        starts = [cell * extent // count for cell in range(count)]
        ends = [(cell * extent + count - 1) // count for cell in range(1, count + 1)]
        spans = [x.slice(axis, start, end - start) for start, end in zip(starts, ends, strict=True)]
        x = concat([span.mean(axis, keepdim=True) for span in spans], axis)
    return x
