"""A buffer's layout: the order of its dimensions in memory, and the zeros around them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shapewright import dims
from shapewright.compiler.kernels.formulas import Buffer, Role
from shapewright.compiler.kernels.kernel import Kernel
from shapewright.dims import Size
from shapewright.runtime.target import CACHE_LINE

Halo = tuple[tuple[int, int], ...]

# Rows that lie a multiple of this apart compete for four or fewer of L1's sets.
_ALIASING_BYTES = 1024


class Layout(NamedTuple):
    strides: tuple[int, ...]
    origin: int  # the offset of the element whose index is all zeros
    size: int
    halo: Halo = ()

    def offset(self, index: Sequence[Size]) -> Size:
        return sum((i * stride for i, stride in zip(index, self.strides, strict=True)), self.origin)


def arrange(buffer: Buffer, order: Iterable[int] | None = None, halo: Halo = ()) -> Layout:
    """Lay the dimensions out in `order`, outermost first; by default, densely and row-major."""
    strides, origin, size = [0] * len(buffer.shape), 0, 1
    spread = order is not None
    for dimension in reversed(range(len(strides)) if order is None else list(order)):
        before, after = halo[dimension] if halo else (0, 0)
        length = before + buffer.shape[dimension] + after
        if spread and size > 1 and length > 1:
            spread = False
            if size * buffer.dtype.itemsize % _ALIASING_BYTES == 0:
                size += CACHE_LINE // buffer.dtype.itemsize
        strides[dimension] = size
        origin += before * size
        size *= length
    return Layout(tuple(strides), origin, size, halo)


def find_halos(kernels: Iterable[Kernel]) -> dict[Buffer, Halo]:
    """How far beyond its shape each scratch buffer is read, before and after each dimension."""
    halos: dict[Buffer, Halo] = {}
    for read in (read for kernel in kernels for read in kernel.reads):
        shape = read.buffer.shape
        known = halos.get(read.buffer, ((0, 0),) * len(shape))
        halo = tuple(
            (max(before, -low), max(after, high + 1 - length))
            for (low, high), length, (before, after) in zip(
                map(dims.bounds, read.index), shape, known, strict=True
            )
        )
        if read.buffer.role is Role.SCRATCH and halo != known:
            halos[read.buffer] = halo
    return halos
