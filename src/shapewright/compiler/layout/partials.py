"""Splits a long reduction into partial results and their sum, so that threads can share it.

Each thread then reads the part of the data that it wrote. The parts depend on the machine's cores
and never on the number of threads, so neither does the result.
"""

from __future__ import annotations

from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.formulas import Buffer, Element, Role, Total, parts
from shapewright.compiler.kernels.kernel import Axes, Kernel, extent, split, usual
from shapewright.compiler.layout.strides import Stride, outermost_first
from shapewright.compiler.layout.tiling import PAGE_BYTES, exclusive_axes
from shapewright.compiler.options import Options

_MIN_TERMS = 48 * 1024
_PARTS_PER_CORE = 4
# How many times larger than the partial results the operands must be.
_MIN_SHRINKAGE = 8
# A product that meets a new page with each term outruns the TLB beyond this depth. Parts that fit
# are half as fast again, which repays larger partial results.
_TLB_PAGES = 2048
_MIN_SHRINKAGE_FOR_TLB = 2


def split_reduction(
    kernel: Kernel, stride: Stride, options: Options
) -> tuple[Kernel, Kernel] | None:
    """Unless the outermost loops over the largest operand already give the threads enough to do."""
    every = kernel.axes + kernel.reduction_axes
    if (
        not (options.reassociates and kernel.reduction)
        or kernel.bindings
        or usual(*every) < _MIN_TERMS
    ):
        return None
    if kernel.target.buffer.role.is_constant:
        return None
    reads = [each for each in parts([kernel.reduction.term]) if isinstance(each, Element)]
    guide = max(reads, key=lambda read: dims.typical(dims.product(read.buffer.shape)), default=None)
    if guide is None or any(each.buffer.role.is_constant for each in kernel.factors or ()):
        return None
    wanted, most = _PARTS_PER_CORE * options.target.cores, _most_parts(kernel, stride)
    moved: Axes = ()
    units = 1
    for axis in outermost_first((a for a in every if a in guide.symbols), guide, stride):
        if units >= wanted:
            break
        if axis in kernel.reduction_axes:
            room = most // usual(*moved)
            # A short axis moves whole, which keeps it in step with the kernels around it.
            if usual(axis) > min(room, 8 * wanted) or (kernel.factors and usual(axis) > 2 * wanted):
                counts = (n for n in range(2, min(room, 4 * wanted) + 1) if extent(axis) % n == 0)
                count = min(counts, key=lambda n: abs(n * units - 2 * wanted), default=None)
                if count is None:
                    break
                outer, inner = split(axis, extent(axis) // count)
                kernel, axis = (
                    kernel.rewritten({axis: outer.expr * extent(inner) + inner.expr}),
                    outer,
                )
                moved += (axis,)
                break
            moved += (axis,)
        units *= usual(axis)
    return _in_two(kernel, moved) if usual(*moved) > 1 else None


def _most_parts(kernel: Kernel, stride: Stride) -> int:
    operands = 1.0  # elements read for each term of each result
    depth, shrinkage = usual(*kernel.reduction_axes), _MIN_SHRINKAGE
    if kernel.factors:
        sides = (kernel.factors, kernel.factors[::-1])
        operands = sum(1 / usual(*exclusive_axes(kernel, *side)) for side in sides)
        if any(
            _pages(factor, kernel.reduction_axes, stride) > _TLB_PAGES for factor in kernel.factors
        ):
            shrinkage = _MIN_SHRINKAGE_FOR_TLB
    return int(depth * operands / shrinkage)


def _pages(read: Element, depth: Axes, stride: Stride) -> int:
    """At least how many pages one sum reads of an operand."""
    far = (a for a in depth if abs(stride(read, a) or 0) * read.dtype.itemsize >= PAGE_BYTES)
    return usual(*far)


def _in_two(kernel: Kernel, moved: Axes) -> tuple[Kernel, Kernel]:
    assert kernel.reduction
    dtype, axes = kernel.value_dtype, moved + kernel.axes
    partial = Element(
        Buffer(Role.SCRATCH, dtype, tuple(map(extent, axes))), tuple(a.expr for a in axes)
    )
    rest = replace(kernel.reduction, axes=tuple(a for a in kernel.reduction_axes if a not in moved))
    first = Kernel(axes, partial, Total(dtype), rest, line=kernel.line)
    return first, replace(kernel, reduction=replace(kernel.reduction, axes=moved, term=partial))
