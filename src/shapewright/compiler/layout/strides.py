"""Arranges buffers in memory, and tells how an axis steps through them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from shapewright import dims
from shapewright.compiler.kernels.formulas import Buffer, Element, Role
from shapewright.compiler.kernels.kernel import Axes, Kernel
from shapewright.compiler.kernels.layouts import Halo, Layout
from shapewright.compiler.sizes import NeedsSizesError
from shapewright.dims import Size, Symbol
from shapewright.runtime.target import CACHE_LINE

Stride: TypeAlias = Callable[[Element, Symbol], int | None]
"""About how far an element moves with each step of an axis, or None if irregularly."""

# Rows that lie a multiple of this apart compete for four or fewer of L1's sets.
_ALIASING_BYTES = 1024
_MAX_HALO = 2**20


def arrange(buffer: Buffer, order: Iterable[int] | None = None, halo: Halo = ()) -> Layout:
    """Lay the dimensions out in `order`; by default, densely and row-major."""
    spread = order is not None
    order = tuple(range(len(buffer.shape)) if order is None else order)
    order = tuple(sorted(order, key=lambda dimension: dimension == buffer.innermost))
    strides: list[Size] = [0] * len(order)
    origin: Size = 0
    size: Size = 1
    for dimension in reversed(order):
        before, after = halo[dimension] if halo else (0, 0)
        length = before + buffer.shape[dimension] + after
        if spread and 1 not in (size, length):
            spread = False
            if size * buffer.dtype.itemsize % _ALIASING_BYTES == 0:
                size += CACHE_LINE // buffer.dtype.itemsize
        if dimension == buffer.streams - 1 and size * buffer.dtype.itemsize % (2 * CACHE_LINE) == 0:
            size += CACHE_LINE // buffer.dtype.itemsize
        strides[dimension] = size
        origin += before * size
        size *= length
    return Layout(order, tuple(strides), origin, size, halo)


def find_halos(kernels: Iterable[Kernel]) -> dict[Buffer, Halo]:
    """How far beyond its shape each scratch buffer is read, before and after each dimension."""
    halos: dict[Buffer, Halo] = {}
    for read in (read for kernel in kernels for read in _reached(kernel)):
        if read.buffer.role is not Role.SCRATCH:
            continue
        known = halos.get(read.buffer, ((0, 0),) * len(read.index))
        halo = tuple(
            (max(before, -dims.bounds(index)[0]), max(after, dims.bounds(index + 1 - length)[1]))
            for index, length, (before, after) in zip(
                read.index, read.buffer.shape, known, strict=True
            )
        )
        if halo != known:
            halos[read.buffer] = halo
            is_fixed = all(isinstance(length, int) for length in read.buffer.shape)
            if not is_fixed and max(map(max, halo)) > _MAX_HALO:
                raise NeedsSizesError("the padding of a window depends on the sizes")
    return halos


def _reached(kernel: Kernel) -> list[Element]:
    """The reads, and the last of the bytes that a dot product takes at once."""
    if not (kernel.dot and kernel.factors):
        return kernel.reads
    rows = kernel.factors[0]
    last = (
        at + (n == rows.buffer.innermost) * (kernel.group - 1) for n, at in enumerate(rows.index)
    )
    return [*kernel.reads, Element(rows.buffer, tuple(last))]


def stride_of(offset: Size, axis: Symbol) -> int | None:
    """As `Stride`. One that depends on run-time sizes never counts as small."""
    step = dims.slope(offset, axis)
    return max(abs(dims.typical(step)), CACHE_LINE) if isinstance(step, dims.Expr) else step


def flat_stride(element: Element, axis: Symbol) -> int | None:
    """The stride of an element whose index is already an offset."""
    return stride_of(element.offset, axis)


def outermost_first(axes: Iterable[Symbol], element: Element, stride: Stride) -> Axes:
    """The axes in the order in which they step through memory. Irregular ones count as outer."""

    def step(axis: Symbol) -> float:
        found = stride(element, axis)
        return -float("inf") if found is None else -abs(found)

    return tuple(sorted(axes, key=step))
