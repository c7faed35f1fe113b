"""Splits a long reduction into partial results and their sum, so that more threads have work.

For a contraction this is split-K. The parts depend on the machine's cores and never on the number
of threads, so neither does the result.
"""

from __future__ import annotations

import math
from dataclasses import replace

from shapewright import dims
from shapewright.compiler import costs
from shapewright.compiler.kernels.formulas import Buffer, Element, Role, Total, parts
from shapewright.compiler.kernels.kernel import Axes, Kernel, extent, split, usual, volume
from shapewright.compiler.layout.strides import Stride, outermost_first
from shapewright.compiler.layout.tiling import exclusive_axes, is_constant
from shapewright.compiler.options import Options
from shapewright.dims import Symbol
from shapewright.runtime.chunks import MIN_CHUNK_INSTRUCTIONS
from shapewright.runtime.memory import PAGE_BYTES


def split_reduction(
    kernel: Kernel, stride: Stride, options: Options
) -> tuple[Kernel, Kernel] | None:
    """Unless the outermost loops over the largest operand already give the threads enough to do.

    Each thread then reads the part of the data that it wrote.
    """
    every = kernel.axes + kernel.reduction_axes
    if (
        not (options.reassociates and kernel.reduction)
        or kernel.bindings
        or kernel.dot
        or usual(*every) < options.tuning.min_split_terms
    ):
        return None
    if kernel.target.buffer.role.is_constant:
        return None
    if any(each.buffer.role.is_constant for each in kernel.factors or ()):
        return _split_weights(kernel, options)
    reads = [each for each in parts([kernel.reduction.term]) if isinstance(each, Element)]
    guide = max(reads, key=lambda read: dims.typical(dims.product(read.buffer.shape)), default=None)
    if guide is None:
        return None
    worth = usual(*every) // options.lanes(kernel.value_dtype) // MIN_CHUNK_INSTRUCTIONS
    wanted = min(
        options.tuning.parts_per_core * options.target.cores, max(options.tuning.few_parts, worth)
    )
    most = _most_parts(kernel, stride, options)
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
                kernel, outer = _cut(kernel, axis, count)
                moved += (outer,)
                break
            moved += (axis,)
        units *= usual(axis)
    return _in_two(kernel, moved) if usual(*moved) > 1 else None


def _split_weights(kernel: Kernel, options: Options) -> tuple[Kernel, Kernel] | None:
    """Split-K, where a product with weights has too few tiles to keep the cores busy."""
    assert kernel.factors
    cores, lanes = options.target.cores, options.lanes(kernel.value_dtype)
    other, weights = sorted(kernel.factors, key=lambda each: is_constant(kernel, each))
    depth = usual(*kernel.reduction_axes)
    most = min(depth // options.tuning.min_part_depth, cores)
    if cores < options.tuning.split_weights_cores or most < 2 or not is_constant(kernel, weights):
        return None
    along = max(kernel.reduction_axes, key=usual)
    tiles = _tile_count(kernel, other, weights, options)
    vectors = usual(*kernel.axes) / lanes
    rows = usual(*exclusive_axes(kernel, other, weights))
    work = depth * vectors * (1 + options.tuning.panel_fetch / rows)
    # Partial results are written on one core and read on another.
    each_partial = 1 + options.target.vector_bytes * options.tuning.l3_byte

    def time(count: int) -> float:
        tasks = tiles * count
        product = work / tasks * math.ceil(tasks / cores)
        product += costs.barrier(min(tasks, cores), options)
        total = count * vectors * each_partial if count > 1 else 0
        return product + min(total, total / cores + costs.barrier(cores, options))

    count = min((n for n in range(2, most + 1) if extent(along) % n == 0), key=time, default=1)
    if count == 1 or time(count) > options.tuning.split_weights_time * time(1):
        return None
    kernel, outer = _cut(kernel, along, count)
    return _in_two(kernel, (outer,))


def _tile_count(kernel: Kernel, other: Element, weights: Element, options: Options) -> int:
    """About how many register tiles the result will have. They are chosen after this."""
    row_axes = exclusive_axes(kernel, other, weights)
    rows, columns = usual(*row_axes), usual(*exclusive_axes(kernel, weights, other))
    tuned_for = rows if isinstance(volume(row_axes), int) else max(rows, options.tuning.free_rows)
    vectors = dims.ceil_div(columns, options.lanes(kernel.value_dtype))
    width = min(
        costs.tile_widths(vectors, options),
        key=lambda width: costs.best_step(tuned_for, columns, options, width),
    )
    batch = usual(*kernel.axes) // (rows * columns)
    return batch * math.ceil(rows / costs.most_rows(width, options)) * math.ceil(vectors / width)


def _cut(kernel: Kernel, axis: Symbol, count: int) -> tuple[Kernel, Symbol]:
    """The kernel with that axis in `count` parts, and the axis that counts them."""
    if extent(axis) == count:
        return kernel, axis
    outer, inner = split(axis, extent(axis) // count)
    return kernel.rewritten({axis: outer.expr * extent(inner) + inner.expr}), outer


def _most_parts(kernel: Kernel, stride: Stride, options: Options) -> int:
    operands = 1.0  # elements read for each term of each result
    depth, shrinkage = usual(*kernel.reduction_axes), options.tuning.min_shrinkage
    if kernel.factors:
        sides = (kernel.factors, kernel.factors[::-1])
        operands = sum(1 / usual(*exclusive_axes(kernel, *side)) for side in sides)
        if any(
            _pages(factor, kernel.reduction_axes, stride) > options.tuning.tlb_pages
            for factor in kernel.factors
        ):
            shrinkage = options.tuning.min_shrinkage_for_tlb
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
