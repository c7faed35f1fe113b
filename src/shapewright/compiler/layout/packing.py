"""Copies an operand into the order in which a kernel reads it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.formulas import (
    Buffer,
    Constant,
    Element,
    Formula,
    Rewriter,
    Role,
    apply,
    choose,
)
from shapewright.compiler.kernels.kernel import (
    Kernel,
    KernelProgram,
    axis,
    extent,
    kernels_in,
    position_on,
    usual,
)
from shapewright.compiler.layout.tiling import is_constant
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import DType, Op

_LEAST_NORMAL = 2.0**-126


def pack_panels(
    kernel: Kernel, panel: Element, columns: Symbol, width: int
) -> tuple[Kernel, Element]:
    """A kernel that copies `panel` as strips of `width` columns, and the element in that copy.

    Each strip holds the whole depth, in the order of the sum. The last is filled up with zeros.
    """
    length = extent(columns)
    strip, place = axis("strip", dims.ceil_div(length, width)), axis("place", width)
    batch = [a for a in kernel.axes if a in panel.symbols and a != columns]
    column = position_on(strip) * width + place.expr
    value = choose(
        column,
        length,
        lambda: Rewriter({columns: dims.clamp(column, 0, length - 1)})(panel),
        lambda: Constant(0, panel.dtype),
    )
    # A constant is packed at load, when an axis that only repeats it may have no extent yet.
    depth = [a for a in kernel.reduction_axes if a in panel.symbols]
    axes = (*batch, strip, *depth, place)
    read = {strip: columns.expr // width, place: columns.expr % width}
    return _copy(kernel, panel, value, axes, [read.get(a, a.expr) for a in axes])


def pack_along(kernel: Kernel, element: Element, lanes: Symbol) -> tuple[Kernel, Element]:
    """A kernel that copies `element` with `lanes` innermost, and the element in that copy."""
    others = [a for a in kernel.axes + kernel.reduction_axes if a in element.symbols and a != lanes]
    axes = (*others, lanes)
    return _copy(kernel, element, element, axes, [a.expr for a in axes])


def without_subnormals(copy: Kernel, options: Options) -> Kernel:
    """Training leaves them in dead units' weights, and each use stalls Intel's cores."""
    value, is_once = copy.value, copy.target.buffer.role.is_constant
    if not (is_once and options.reassociates and value.dtype is DType.F32):
        return copy
    low, zero, high = (Constant(sign * _LEAST_NORMAL, DType.F32) for sign in (-1, 0, 1))
    is_tiny = apply(Op.MUL, apply(Op.CMPLT, low, value), apply(Op.CMPLT, value, high))
    return replace(copy, value=apply(Op.WHERE, is_tiny, zero, value))


def pack_as_computed(program: KernelProgram) -> KernelProgram:
    """Where a transformed weight is only read to be packed, transform it straight into place."""
    kernels = list(kernels_in(program.items))
    readers = Counter(read.buffer for kernel in kernels for read in kernel.reads)
    makers = {k.target.buffer: k for k in kernels if k.unrolled and readers[k.target.buffer] == 1}
    replaced: dict[Kernel, list[Kernel]] = {}
    for copy in kernels:
        is_copy = copy.target.buffer.is_packed and len(copy.reads) == 1
        maker = makers.get(copy.reads[0].buffer) if is_copy else None
        fits = maker and {*maker.unrolled} <= {*copy.axes} and not copy.bindings
        if maker and fits and _transforms_weights(maker):
            # In the maker's place, it comes before any update of the weights.
            replaced |= {maker: [_computing(copy, maker)], copy: []}
    return program.map(lambda kernel: replaced.get(kernel, [kernel]))


def _transforms_weights(kernel: Kernel) -> bool:
    """Weights that are trained are no constants, but unlike a tile of an image they grow."""
    is_given = all(read.buffer.role is not Role.SCRATCH for read in kernel.reads)
    grows = len(kernel.reads) < usual(*kernel.unrolled)
    return kernel.target.buffer.role is Role.CONSTANT or (is_given and grows)


def _computing(copy: Kernel, maker: Kernel) -> Kernel:
    (read,) = copy.reads
    fused = copy.with_elements(lambda each: maker.value_at(read.index) if each is read else each)
    return replace(fused, unrolled=maker.unrolled)


def _copy(
    kernel: Kernel, source: Element, value: Formula, axes: Sequence[Symbol], read: Sequence[Size]
) -> tuple[Kernel, Element]:
    constant = is_constant(kernel, source)
    role = Role.CONSTANT if constant or kernel.target.buffer.role.is_constant else Role.SCRATCH
    buffer = Buffer(role, source.dtype, tuple(map(extent, axes)), is_packed=True)
    target = Element(buffer, tuple(map(position_on, axes)))
    bindings = () if constant else kernel.bindings
    loops = tuple(a for a in axes if a.last != 0)
    copy = Kernel(loops, target, value, None, bindings, kernel.line, lanes=axes[-1])
    return copy, Element(buffer, tuple(read))
