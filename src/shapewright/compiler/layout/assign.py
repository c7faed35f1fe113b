"""Gives each buffer a layout when its first kernel is reached, and makes every index an offset.

A result is laid out with its kernel's vector axis innermost, and the next kernel adapts to that. So
channels end up innermost after a convolution, without anyone asking for it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.axes import cut_into_pieces, merge_axes, split_axes
from shapewright.compiler.kernels.formulas import Buffer, Element, Formula, Total, apply
from shapewright.compiler.kernels.kernel import (
    Axes,
    Item,
    Kernel,
    KernelProgram,
    Nest,
    Reduction,
    Scan,
    kernels_in,
    volume,
)
from shapewright.compiler.layout.packing import PACKED, pack_along, pack_panels
from shapewright.compiler.layout.strides import Layout, arrange, find_halos
from shapewright.compiler.layout.tiling import (
    Candidate,
    best_tile,
    choose_operands,
    exclusive_axes,
    is_constant,
)
from shapewright.compiler.layout.vector_axis import Stride, choose_vector_axis
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import Op


def lay_out(program: KernelProgram, options: Options) -> tuple[KernelProgram, dict[Buffer, Layout]]:
    assigner = _Assigner(program, options)
    return replace(program, items=tuple(assigner.block(program.items))), assigner.layouts


def flat_stride(element: Element, axis: Symbol) -> int | None:
    """The stride of an element whose index is already an offset."""
    return dims.coefficient(element.index[0], axis)


class _Assigner:
    def __init__(self, program: KernelProgram, options: Options) -> None:
        self.layouts: dict[Buffer, Layout] = {}
        self._options = options
        self._halos = find_halos(kernels_in(program.items))

    def block(self, items: Iterable[Item], in_nest: bool = False) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Nest):
                yield replace(item, body=tuple(self.block(item.body, in_nest=True)))
            elif isinstance(item, Scan):
                yield from _hoist(replace(item, body=tuple(self.block(item.body))))
            elif in_nest or self._options.is_plain:
                self._place(item.target, None)
                yield self._tidy(self._flatten(item))
            elif choice := choose_operands(item, self._stride_before(item), self._options):
                yield from self._contraction(item, choice)
            else:
                yield from self._sweep(item)

    def _contraction(self, kernel: Kernel, choice: Candidate) -> Iterator[Kernel]:
        columns = choice.tiling.columns
        self._place(kernel.target, columns)
        product = Reduction(Op.ADD, kernel.reduction_axes, apply(Op.MUL, choice.rows, choice.panel))
        kernel = replace(kernel, reduction=product)
        kernel = yield from self._pack_constants(kernel, columns, skip=(choice.rows, choice.panel))
        kernel = self._order_depth(self._flatten(kernel), self._flat(choice.rows))

        rows, panel = _factors(kernel)
        kernel = merge_axes(kernel, _outermost_first(exclusive_axes(kernel, rows, panel), rows))
        rows, panel = _factors(kernel)
        tiling = best_tile(kernel, rows, panel, columns, flat_stride, self._options).tiling
        if tiling.packed:
            width = tiling.vectors * self._options.lanes(panel.dtype)
            copy, packed = pack_panels(kernel, panel, columns, width)
            yield from self._copy(copy)
            kernel = _with_elements(kernel, {panel: self._flat(packed)})
        yield replace(merge_axes(kernel, kernel.reduction_axes), tiling=tiling)

    def _sweep(self, kernel: Kernel) -> Iterator[Kernel]:
        for piece in cut_into_pieces(kernel):
            lanes = choose_vector_axis(piece, self._stride_before(piece), self._options)
            self._place(piece.target, lanes)
            if lanes and not piece.target.buffer.role.is_constant:
                piece = yield from self._pack_constants(piece, lanes)
            yield self._tidy(self._flatten(piece))

    def _pack_constants(
        self, kernel: Kernel, lanes: Symbol, skip: tuple[Element, ...] = ()
    ) -> Generator[Kernel, None, Kernel]:
        """Transpose, at load, the constants that would otherwise be read lane by lane."""
        packed: dict[Element, Element] = {}
        for read in kernel.reads:
            if (
                read not in skip
                and _is_packable(kernel, read)
                and self._stride(read, lanes) not in (0, 1)
            ):
                copy, packed[read] = pack_along(kernel, read, lanes)
                yield from self._copy(replace(copy, value=self._flat(read)))
        return _with_elements(kernel, packed)

    def _copy(self, copy: Kernel) -> Iterator[Kernel]:
        """A packing kernel, whose source is flat already."""
        self._place(copy.target, None)
        for piece in cut_into_pieces(replace(copy, target=self._flat(copy.target))):
            yield self._tidy(split_axes(piece))

    def _place(self, target: Element, lanes: Symbol | None) -> None:
        buffer = target.buffer
        if buffer not in self.layouts:
            order = None
            if lanes and buffer.role.has_free_layout:
                along = [lanes in dims.symbols_of(size) for size in target.index]
                order = sorted(range(len(along)), key=along.__getitem__)
            self.layouts[buffer] = arrange(buffer, order, self._halos.get(buffer, ()))

    def _offset(self, element: Element) -> Size:
        self._place(element, None)
        return self.layouts[element.buffer].offset(element.index)

    def _flat(self, element: Element) -> Element:
        return Element(element.buffer, (self._offset(element),))

    def _flatten(self, kernel: Kernel) -> Kernel:
        return kernel.rewritten(
            {}, lambda leaf: leaf if isinstance(leaf, Total) else self._flat(leaf)
        )

    def _stride(self, element: Element, axis: Symbol) -> int | None:
        return dims.coefficient(self._offset(element), axis)

    def _stride_before(self, kernel: Kernel) -> Stride:
        """Strides as they could be, counting what is still free to be laid out or packed."""
        target = kernel.target
        target_is_free = target.buffer.role.has_free_layout and target.buffer not in self.layouts
        runs_often = not target.buffer.role.is_constant

        def stride(element: Element, axis: Symbol) -> int | None:
            if axis not in element.symbols:
                return 0
            if element is target and target_is_free:
                steps = [dims.coefficient(size, axis) for size in target.index]
                return next(step for step in reversed(steps) if step != 0)
            if element is not target and runs_often and _is_packable(kernel, element):
                return 1
            return self._stride(element, axis)

        return functools.cache(stride)

    def _order_depth(self, kernel: Kernel, guide: Element) -> Kernel:
        if not (self._options.fast and kernel.reduction):
            return kernel
        axes = _outermost_first(kernel.reduction.axes, guide)
        return replace(kernel, reduction=replace(kernel.reduction, axes=axes))

    def _tidy(self, kernel: Kernel) -> Kernel:
        """Order a sweep's loops as its memory lies, and merge those that run on into each other."""
        depth = set(kernel.reduction_axes)
        if guide := next((read for read in kernel.reads if depth <= read.symbols), None):
            kernel = self._order_depth(kernel, guide)
        loops = _outermost_first(
            [a for a in kernel.axes if a not in kernel.unrolled], kernel.target
        )
        kernel = merge_axes(replace(kernel, axes=loops + kernel.unrolled), loops)
        return merge_axes(kernel, kernel.reduction_axes)


def _factors(kernel: Kernel) -> tuple[Element, Element]:
    assert kernel.factors
    return kernel.factors


def _is_packable(kernel: Kernel, read: Element) -> bool:
    """Whether a copy at load can stand in for this read without repeating elements."""
    return is_constant(kernel, read) and volume(read.symbols) <= math.prod(read.buffer.shape)


def _with_elements(kernel: Kernel, elements: Mapping[Element, Element]) -> Kernel:
    def leaf(old: Element | Total) -> Formula:
        return elements.get(old, old) if isinstance(old, Element) else old

    return kernel.rewritten({}, leaf) if elements else kernel


def _outermost_first(axes: Iterable[Symbol], element: Element) -> Axes:
    return tuple(sorted(axes, key=lambda axis: -abs(flat_stride(element, axis) or 0)))


def _hoist(scan: Scan) -> Iterator[Item]:
    """Move the packing of operands that a scan does not change to before it."""
    written = {kernel.target.buffer for kernel in kernels_in(scan.body)}
    varying = {
        kernel.target.buffer
        for kernel in kernels_in(scan.body)
        if kernel.target.buffer.name != PACKED
        or kernel.bindings
        or any(read.buffer in written or scan.counter in read.symbols for read in kernel.reads)
    }
    body = list(kernels_in(scan.body))
    yield from (kernel for kernel in body if kernel.target.buffer not in varying)
    yield replace(scan, body=tuple(kernel for kernel in body if kernel.target.buffer in varying))
