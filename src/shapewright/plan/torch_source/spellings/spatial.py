"""PyTorch's spellings of convolutions, pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from shapewright.dims import Size
from shapewright.ir.composites.convolution import conv, conv_transpose, transposed_extents
from shapewright.ir.composites.declaration import Spelling
from shapewright.ir.composites.pooling import avg_pool, counted_cells, max_pool, window_margins
from shapewright.ir.composites.resampling import whole_factor
from shapewright.ir.composites.spatial import pairs_by_axis
from shapewright.ir.tensor import Tensor


def _conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, padding: tuple[Size, ...], **rest: Any
) -> str | Tensor:
    if padding[::2] != padding[1::2] or not all(isinstance(amount, int) for amount in padding):
        padded = x.pad(pairs_by_axis(x, padding))
        return conv(padded, weight, bias, padding=(0,) * len(padding), **rest)
    fields = f"{{x}}, {{weight}}, {{bias}}, {{stride}}, {padding[::2]}, {{dilation}}, {{groups}}"
    return f"F.conv{x.rank - 2}d({fields})"


def _conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any
) -> str | Tensor | None:
    before, after = options["padding"][::2], options["padding"][1::2]
    limits = list(map(max, options["stride"], options["dilation"]))
    tails = [extra - cut for extra, cut in zip(options["output_padding"], after, strict=True)]
    extras = tuple(cut + tail for cut, tail in zip(before, tails, strict=True))
    if all(0 <= extra < limit for extra, limit in zip(extras, limits, strict=True)):
        fields = f"{{stride}}, {before}, {extras}, {{groups}}, {{dilation}}"
        return f"F.conv_transpose{x.rank - 2}d({{x}}, {{weight}}, {{bias}}, {fields})"
    if any(tail >= limit for tail, limit in zip(tails, limits, strict=True)):
        return None
    uncropped = {
        **options,
        "padding": (0, 0) * len(tails),
        "output_padding": [max(t, 0) for t in tails],
    }
    result = conv_transpose(x, weight, bias, **uncropped)
    for axis, extent in enumerate(transposed_extents(x, weight, **options), start=2):
        result = result.slice(axis, before[axis - 2], extent)
    return result


def _unpadded(size: tuple[int, ...], stride: tuple[int, ...]) -> dict[str, Any]:
    return {"size": size, "stride": stride, "padding": (0, 0) * len(size)}


def _pool_call(name: str, options: Mapping[str, Any], rest: str = "") -> str | None:
    """The call, if PyTorch takes this padding: fixed, symmetric, and at most half a window."""
    size, before, after = options["size"], options["padding"][::2], options["padding"][1::2]
    fits = all(isinstance(n, int) and 2 * n <= width for n, width in zip(before, size, strict=True))
    if before != after or not fits:
        return None
    fields = f"{{x}}, {{size}}, {{stride}}, {before}, ceil_mode={{ceil_mode}}{rest}"
    return f"F.{name}{len(size)}d({fields})"


def _max_pool(x: Tensor, **options: Any) -> str | Tensor:
    if call := _pool_call("max_pool", options):
        return call
    padded = x.pad(window_margins(x, **options), -math.inf)
    return max_pool(padded, **_unpadded(options["size"], options["stride"]))


def _in_single_precision(call: str) -> str:
    """For a call that has no half-precision kernel on the CPU."""
    widened = "{x}.to(torch.promote_types({x}.dtype, torch.float32))"
    return call.replace("{x}", widened) + ".to({x}.dtype)"


def _avg_pool(x: Tensor, *, count_include_pad: bool, **options: Any) -> str | Tensor:
    # avg_pool3d refuses an input that is smaller than a window until it is padded.
    is_refused = x.rank == 5 and (any(options["padding"]) or options["ceil_mode"])
    call = _pool_call("avg_pool", options, ", count_include_pad={count_include_pad}")
    if call and not is_refused:
        return _in_single_precision(call) if x.rank == 5 else call
    plain = _unpadded(options["size"], options["stride"])
    means = avg_pool(x.pad(window_margins(x, **options)), **plain)
    counted = counted_cells(x, count_include_pad=count_include_pad, **options)
    return means if counted is None else means / avg_pool(counted, **plain)


def _adaptive_avg_pool(x: Tensor, *, size: tuple[int, ...]) -> str | None:
    # The older ONNX exporter takes this call only where it is an ordinary pool.
    is_regular = all(
        isinstance(extent, int) and extent % count == 0
        for extent, count in zip(x.shape[2:], size, strict=True)
    )
    call = f"F.adaptive_avg_pool{len(size)}d({{x}}, {{size}})"
    return call if is_regular or set(size) == {1} else "adaptive_avg_pool({x}, {size})"


_ADAPTIVE_AVG_POOL = """
def adaptive_avg_pool(x, size):
    if not torch.jit.is_tracing():
        return getattr(F, f"adaptive_avg_pool{len(size)}d")(x, size)
    for axis, count in enumerate(size, start=2):
        extent = x.shape[axis]
        ends = [(i * extent + count - 1) // count for i in range(1, count + 1)]
        spans = [(i * extent // count, end) for i, end in enumerate(ends)]
        x = torch.cat([x.narrow(axis, a, b - a).mean(axis, keepdim=True) for a, b in spans], axis)
    return x
"""


def _pad_edges(x: Tensor, *, padding: tuple[Size, ...], mode: str) -> str:
    if not all(isinstance(amount, int) for amount in padding):
        pairs = (f"{{padding}}[{k}:{k + 2}]" for k in reversed(range(0, len(padding), 2)))
        return f"F.pad({{x}}, {' + '.join(pairs)}, {{mode}})"
    last_first = reversed(pairs_by_axis(x, padding).values())
    return f"F.pad({{x}}, {tuple(amount for pair in last_first for amount in pair)}, {{mode}})"


def _resize(x: Tensor, *, size: tuple[Size, ...], mode: str, align_corners: bool) -> str | None:
    factors = [whole_factor(old, new) for old, new in zip(x.shape[2:], size, strict=True)]
    target = "size={size}" if None in factors else f"scale_factor={[1.0 * f for f in factors if f]}"
    if mode == "nearest":
        # PyTorch finds the source in floating point, which can be one off at other ratios.
        return None if None in factors else f"F.interpolate({{x}}, {target})"
    if mode == "cubic" and len(size) != 2:
        return None
    name = ("", "bi", "tri")[len(size) - 1] + mode
    return f"F.interpolate({{x}}, {target}, mode={name!r}, align_corners={{align_corners}})"


SPELLINGS = {
    "conv": Spelling(_conv),
    "conv_transpose": Spelling(_conv_transpose),
    "max_pool": Spelling(_max_pool),
    "avg_pool": Spelling(_avg_pool),
    "adaptive_avg_pool": Spelling(_adaptive_avg_pool, _ADAPTIVE_AVG_POOL),
    "pad_edges": Spelling(_pad_edges),
    "resize": Spelling(_resize),
    "grid_sample": Spelling("F.grid_sample({x}, {grid}, {mode}, {padding_mode}, {align_corners})"),
}
