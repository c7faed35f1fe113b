"""Makes every index an offset, and orders and merges each kernel's loops to follow its memory.

The loops are then final, so each kernel's vector axis and tile are settled here.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.axes import cut_into_pieces, merge_axes, split_axes
from shapewright.compiler.kernels.formulas import Element
from shapewright.compiler.kernels.kernel import Kernel, KernelProgram, usual
from shapewright.compiler.kernels.repeats import Rewrites
from shapewright.compiler.layout.strides import flat_stride, outermost_first
from shapewright.compiler.layout.tiling import best_height, exclusive_axes
from shapewright.compiler.layout.vector_axis import choose_vector_axis
from shapewright.compiler.options import Options


def flatten(program: KernelProgram, options: Options) -> KernelProgram:
    def offset(element: Element) -> Element:
        return Element(
            element.buffer, (program.layouts[element.buffer].offset(element.index),), is_flat=True
        )

    def pieces(kernel: Kernel) -> Iterable[Kernel]:
        if kernel.strips:
            return [kernel]
        return map(split_axes, [kernel] if options.is_plain else cut_into_pieces(kernel))

    def flat(kernel: Kernel) -> Kernel:
        kernel = kernel.with_elements(offset)
        kernel = _tidy_contraction(kernel) if kernel.strips else _tidy_sweep(kernel, options)
        kernel = merge_axes(kernel, kernel.reduction_axes)
        return (_with_tile if kernel.strips else _with_lanes)(kernel, options)

    def in_pieces(kernel: Kernel) -> Iterable[Kernel]:
        return rewrites.of([kernel], lambda: map(flat, pieces(kernel)))

    rewrites = Rewrites[Kernel](dict(program.layouts))
    # In a hand-written loop a kernel may read what it writes, so it stays in one piece.
    return program.map(in_pieces, nests=False).map(lambda k: [k if k.target.is_flat else flat(k)])


def _tidy_contraction(kernel: Kernel) -> Kernel:
    assert kernel.factors
    rows, panel = kernel.factors
    return merge_axes(
        kernel, outermost_first(exclusive_axes(kernel, rows, panel), rows, flat_stride)
    )


def _with_tile(kernel: Kernel, options: Options) -> Kernel:
    assert kernel.factors and kernel.strips and kernel.lanes
    axes = exclusive_axes(kernel, *kernel.factors)
    vectors = dims.ceil_div(usual(kernel.lanes), options.lanes(kernel.value_dtype))
    rows, width = kernel.factors[0], kernel.strips.vectors
    _, height = best_height(kernel, rows, axes, vectors, width, flat_stride, options)
    return replace(kernel, strips=replace(kernel.strips, rows=height))


def _with_lanes(kernel: Kernel, options: Options) -> Kernel:
    return replace(kernel, lanes=choose_vector_axis(kernel, flat_stride, options))


def _tidy_sweep(kernel: Kernel, options: Options) -> Kernel:
    depth = set(kernel.reduction_axes)
    guide = next((read for read in kernel.reads if depth <= read.symbols), None)
    if options.reassociates and kernel.reduction and guide:
        axes = outermost_first(kernel.reduction.axes, guide, flat_stride)
        kernel = replace(kernel, reduction=replace(kernel.reduction, axes=axes))
    rolled = (axis for axis in kernel.axes if axis not in kernel.unrolled)
    loops = outermost_first(rolled, kernel.target, flat_stride)
    return merge_axes(replace(kernel, axes=loops + kernel.unrolled), loops)
