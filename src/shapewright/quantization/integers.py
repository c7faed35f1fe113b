"""Products of bytes that have zero points. Sums are exact, in int32.

A byte less its zero point no longer fits a byte. So the bytes are multiplied as they are, and what
the zero points added is taken from the sums.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from shapewright.dims import Size
from shapewright.ir.composites.convolution import conv
from shapewright.ir.composites.pooling import window_margins
from shapewright.ir.composites.spatial import pairs_by_axis, per_channel, sliding_windows
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, full
from shapewright.runtime.dot_products import WORD_BYTES

_LEAST_GROUP = 16


class Codes(NamedTuple):
    """They stand for `values - zero`. The zero point does not vary along an axis that is summed."""

    values: Tensor
    """int32, in a form that proves that they fit a byte. Those of an image are unsigned."""
    zero: Tensor | None = None

    def centred(self) -> Tensor:
        return self.values if self.zero is None else self.values - self.zero


def matmul_sums(x: Codes, w: Codes) -> Tensor:
    """The depth must be fixed."""
    depth = _in_whole_words(x.values.shape[-1])
    sums = padded(x.values, -1, depth) @ padded(w.values, -2, depth)
    if x.zero is not None:
        sums -= x.zero * w.centred().sum(-2, keepdim=True)
    return sums if w.zero is None else sums - w.zero * x.values.sum(-1, keepdim=True)


def conv_sums(
    x: Codes, w: Codes, *, padding: tuple[Size, ...], groups: int, **options: Any
) -> Tensor:
    """The image has one zero point, for which its padding stands. Filters may have one each."""
    image, (outputs, inputs, *kernel) = x.values, w.values.shape
    if x.zero is not None and any(padding):  # A halo can hold only zeros.
        image = (x.centred().pad(pairs_by_axis(image, padding)) + x.zero) % 256
        padding = (0,) * len(padding)
    options |= {"padding": padding, "groups": groups}
    if not taps_fill_words(kernel[-1], options["dilation"][-1]):
        inputs = _in_whole_words(inputs)
    sums = conv(padded(image, 1, inputs * groups), padded(w.values, 1, inputs), **options)
    if x.zero is not None:
        sums -= x.zero * per_channel(w.centred().flatten(1).sum(1), sums)
    if w.zero is None:
        return sums
    ones = full((groups, 1, *kernel), 1, DType.I32)
    windows = conv(image.unflatten(1, (groups, -1)).sum(2), ones, **options)
    zeros = w.zero.flatten().expand([outputs]).reshape(groups, -1, *(1,) * len(kernel))
    return sums - (windows.unsqueeze(2) * zeros).flatten(1, 2)


def max_pooled(unsigned: Tensor, **options: Any) -> Tensor:
    """`max_pool` of codes. None is less than the zeros around them."""
    margins = window_margins(unsigned, **options)
    windows = sliding_windows(unsigned.pad(margins), options["size"], options["stride"])
    return windows.max(range(unsigned.rank, windows.rank)) % 256


def has_narrow_groups(outputs: int, inputs: int, groups: int) -> bool:
    """Whether a group's channels fill no word or no vector, so that floats are quicker."""
    return groups > 1 and (inputs % WORD_BYTES > 0 or outputs // groups < _LEAST_GROUP)


def taps_fill_words(taps: Size, dilation: int) -> bool:
    """As those of an image's patches do, whose three channels need then not be made four."""
    return dilation == 1 and taps % WORD_BYTES == 0


def padded(x: Tensor, axis: int, length: Size) -> Tensor:
    """With zeros at the end of an axis, to fill its last word or block."""
    return x.pad({axis: (0, length - x.shape[axis])})


def _in_whole_words(count: Size) -> Size:
    return count + -count % WORD_BYTES
