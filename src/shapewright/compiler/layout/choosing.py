"""Gives each buffer a layout when its first kernel is reached.

A result is laid out with its kernel's vector axis innermost, and the next kernel adapts to that. So
channels end up innermost after a convolution, without anyone asking for it.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Generator, Hashable, Iterable, Iterator
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.axes import cut_into_pieces, split_axes
from shapewright.compiler.kernels.formulas import Apply, Buffer, Element, Role, apply, parts
from shapewright.compiler.kernels.kernel import (
    Item,
    Kernel,
    KernelProgram,
    Nest,
    Scan,
    buffers_in,
    kernels_in,
    usual,
)
from shapewright.compiler.kernels.layouts import Layout, Layouts
from shapewright.compiler.kernels.repeats import Rewrites
from shapewright.compiler.layout.hints import LayoutHints
from shapewright.compiler.layout.packing import pack_along, pack_panels, without_subnormals
from shapewright.compiler.layout.partials import split_reduction
from shapewright.compiler.layout.strides import (
    Stride,
    arrange,
    find_halos,
    outermost_first,
    stride_of,
)
from shapewright.compiler.layout.tiling import (
    Candidate,
    choose_operands,
    is_constant,
    packed_vectors,
)
from shapewright.compiler.layout.vector_axis import choose_vector_axis
from shapewright.compiler.options import Options
from shapewright.dims import Symbol
from shapewright.ir.nodes import Op


def choose_layouts(
    program: KernelProgram, options: Options, parameters: Container[str] = ()
) -> KernelProgram:
    """`parameters` names inputs that play the part of weights."""
    chooser = _Chooser(program, options, parameters)
    items = tuple(chooser.block(program.items, options.is_plain))
    for buffer in (buffer for item in items for buffer in buffers_in(item)):
        chooser.place(Element(buffer, ()))
    return replace(program, items=items, layouts=chooser.layouts)


class _Chooser:
    def __init__(
        self, program: KernelProgram, options: Options, parameters: Container[str]
    ) -> None:
        self.layouts: Layouts = {}
        self._options = options
        self._scans: list[Scan] = []
        self._halos = find_halos(kernels_in(program.items))
        self._parameters = _parameters(program, parameters)
        self._hints = LayoutHints(kernels_in(program.items), self.layouts)
        self._rewrites = Rewrites[Kernel](self.layouts)
        self._offset = functools.cache(lambda e: self.layouts[e.buffer].offset(e.index))

    def block(self, items: Iterable[Item], as_written: bool) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Scan):
                self._scans.append(item)
                body = tuple(self.block(item.body, as_written))
                yield from _hoist(replace(self._scans.pop(), body=body))
            elif isinstance(item, Nest) or as_written or not isinstance(item, Kernel):
                yield item
            else:
                yield from self._rewrites.of(
                    [item], functools.partial(self._steps, item), self._context(item)
                )

    def _context(self, kernel: Kernel) -> Hashable:
        """What the rest of the program has to do with this kernel's choices."""
        return (
            self._hint(kernel.target.buffer),
            self._is_on_one_thread(),
            *((self._halos.get(b), b in self._parameters) for b in kernel.buffers),
            *(self._repeats(kernel, factor) for factor in kernel.factors or ()),
        )

    def _is_on_one_thread(self) -> bool:
        return any(scan.is_parallel for scan in self._scans)

    def _hint(self, target: Buffer) -> int | None:
        is_free = target.role.has_free_layout and target not in self.layouts
        return self._hints.innermost(target) if is_free else None

    def _steps(self, kernel: Kernel) -> Iterator[Kernel]:
        for step in self._split(kernel) or [kernel]:
            yield from self._kernel(step)

    def place(self, element: Element, lanes: Symbol | None = None) -> None:
        if element.buffer not in self.layouts:
            self.layouts[element.buffer] = self._arranged(element, lanes)

    def _split(self, kernel: Kernel) -> tuple[Kernel, Kernel] | None:
        """A factor that is packed once is divided among threads by its strips, as a constant is."""
        if any(self._repeats(kernel, factor) > 1 for factor in kernel.factors or ()):
            return None
        if self._is_on_one_thread():
            return None
        return split_reduction(kernel, self._stride, self._options)

    def _repeats(self, kernel: Kernel, read: Element) -> int:
        """How many runs of the kernel one packed copy of this operand would serve."""
        if not self._scans or kernel.bindings or _varies(read, self._scans[-1]):
            return 1
        return usual(self._scans[-1].counter)

    def _arranged(self, element: Element, lanes: Symbol | None) -> Layout:
        buffer, order = element.buffer, None
        if lanes and buffer.role.has_free_layout:
            along = [lanes in dims.symbols_of(size) for size in element.index]
            order = sorted(range(len(along)), key=along.__getitem__)
        return arrange(buffer, order, self._halos.get(buffer, ()))

    def _kernel(self, whole: Kernel) -> Iterator[Kernel]:
        """Columns that a reshape divides stay whole, if memory lets them."""
        parted = split_axes(whole)
        offers = [
            (choice, kernel)
            for kernel in dict.fromkeys([whole, parted])
            if (
                choice := choose_operands(
                    kernel,
                    self._stride_before(kernel),
                    self._parameters,
                    functools.partial(self._repeats, kernel),
                    self._options,
                )
            )
            and (kernel is parted or _divides_only_columns(whole, parted, choice.columns))
        ]
        if offers:
            choice, kernel = min(offers, key=lambda offer: offer[0].cost)
            return self._contraction(kernel, choice)
        return self._sweep(parted)

    def _contraction(self, kernel: Kernel, choice: Candidate) -> Iterator[Kernel]:
        _, rows, panel, columns, strips = choice
        self.place(kernel.target, columns)
        depth = kernel.reduction_axes
        if self._options.reassociates:
            depth = outermost_first(depth, rows, self._stride)
        assert kernel.reduction and isinstance(kernel.reduction.term, Apply)
        factors = sorted(
            kernel.reduction.term.operands, key=lambda factor: rows not in parts([factor])
        )
        reduction = replace(kernel.reduction, axes=depth, term=apply(Op.MUL, *factors))
        kernel = replace(kernel, reduction=reduction, lanes=columns, strips=strips)
        # The scales of a panel's blocks are read as the panel is.
        scales = [each for each in parts(reduction.roots[1:]) if isinstance(each, Element)]
        panels = [panel, *(each for each in scales if columns in each.symbols)]
        packed = yield from self._pack_constants(kernel, columns, skip=(rows, *panels))
        is_in_strips = packed_vectors(kernel, panel, columns, self._options)
        for each in panels if strips.packed and not is_in_strips else ():
            width = strips.vectors * self._options.lanes(kernel.value_dtype)
            copy, packed[each] = pack_panels(kernel, each, columns, width)
            self.place(copy.target)
            yield without_subnormals(copy, self._options)
        yield kernel.with_elements(lambda element: packed.get(element, element))

    def _sweep(self, kernel: Kernel) -> Iterator[Kernel]:
        # Pads and joins would hide the strides, so the choice is that of the largest piece.
        piece = cut_into_pieces(kernel)[0]
        found = choose_vector_axis(piece, self._stride_before(piece), self._options)
        by_name = {each.name: each for each in kernel.axes + kernel.reduction_axes}
        lanes = by_name[found.name] if found else None
        self.place(kernel.target, lanes)
        kernel, packed = replace(kernel, lanes=lanes), {}
        if lanes and not kernel.target.buffer.role.is_constant:
            packed = yield from self._pack_constants(kernel, lanes)
        yield kernel.with_elements(lambda each: packed.get(each, each)) if packed else kernel

    def _pack_constants(
        self, kernel: Kernel, lanes: Symbol, skip: tuple[Element, ...] = ()
    ) -> Generator[Kernel, None, dict[Element, Element]]:
        """Transpose, at load, the constants that would otherwise be read lane by lane."""
        packed: dict[Element, Element] = {}
        for read in (each for each in kernel.reads if each not in skip):
            if _is_packable(kernel, read) and self._stride(read, lanes) not in (0, 1):
                copy, packed[read] = pack_along(kernel, read, lanes)
                self.place(copy.target)
                yield copy
        return packed

    def _stride(self, element: Element, axis: Symbol) -> int | None:
        self.place(element)
        return stride_of(self._offset(element), axis)

    def _stride_before(self, kernel: Kernel) -> Stride:
        """Strides as they could be, counting what is still free to be laid out or packed."""
        target = kernel.target
        target_is_free = target.buffer.role.has_free_layout and target.buffer not in self.layouts
        runs_often = not target.buffer.role.is_constant
        hint = self._hint(target.buffer)
        hinted = None if hint is None else dims.symbols_of(target.index[hint])

        def stride(element: Element, axis: Symbol) -> int | None:
            if axis not in element.symbols:
                return 0
            if element is target and hinted and axis.name not in {each.name for each in hinted}:
                return None
            if element is target and target_is_free:
                return stride_of(self._arranged(target, axis).offset(target.index), axis)
            if element is not target and runs_often and _is_packable(kernel, element):
                return 1
            return self._stride(element, axis)

        return functools.cache(stride)


def _divides_only_columns(whole: Kernel, parted: Kernel, columns: Symbol) -> bool:
    return {*whole.axes} - {*parted.axes} == {columns}


def _parameters(program: KernelProgram, named: Container[str]) -> set[Buffer]:
    """The `named` inputs, the outputs that are read before they are written, and what follows."""
    found = {port for port in program.inputs if port.name in named}
    written: set[Buffer] = set()
    for kernel in kernels_in(program.items):
        read = {element.buffer for element in kernel.reads}
        found |= {buffer for buffer in read - written if buffer.role is Role.OUTPUT}
        written.add(kernel.target.buffer)
        if read and read <= found:
            found.add(kernel.target.buffer)
    return found


def _is_packable(kernel: Kernel, read: Element) -> bool:
    """Whether a copy at load can stand in for this read without repeating elements."""
    elements = dims.product(read.buffer.shape)
    return is_constant(kernel, read) and dims.at_most(usual(*read.symbols), elements)


def _varies(read: Element, scan: Scan) -> bool:
    written = (kernel.target.buffer for kernel in kernels_in(scan.body))
    return scan.counter in read.symbols or read.buffer in written


def _hoist(scan: Scan) -> Iterator[Item]:
    """Move the packing of operands that a scan does not change to before it."""

    def is_invariant(item: Item) -> bool:
        if not isinstance(item, Kernel) or not item.target.buffer.is_packed or item.bindings:
            return False
        return not any(_varies(read, scan) for read in item.reads)

    yield from filter(is_invariant, scan.body)
    yield replace(scan, body=tuple(item for item in scan.body if not is_invariant(item)))
