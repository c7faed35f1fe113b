"""Joins the dot products of blocks with the sum that scales them, so that none reaches memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Constant,
    Element,
    Formula,
    Rewriter,
    Role,
    Total,
    depends_on,
    parts,
)
from shapewright.compiler.kernels.kernel import (
    Item,
    Kernel,
    KernelProgram,
    axis,
    extent,
    kernels_in,
)
from shapewright.compiler.layout.tiling import exclusive_axes
from shapewright.ir.nodes import DType, Op

_MOST_PARTS = 8


def join_block_sums(program: KernelProgram) -> KernelProgram:
    kernels = list(kernels_in(program.items))
    products = {
        each.target.buffer: each
        for each in kernels
        if each.dot and isinstance(each.value, Total) and each.target.buffer.role is Role.SCRATCH
    }
    if not products:
        return program
    mentions = Counter(each.buffer for k in kernels for each in (k.target, *k.reads))
    scales = {k.target.buffer: k for k in kernels if _expands_scales(k)}
    replaced: dict[Kernel, list[Kernel]] = {}
    for siblings in _by_loop(program.items):  # A step's operands do not outlast the step.
        for outer, read in ((kernel, read) for kernel in siblings for read in kernel.reads):
            inner = products.get(read.buffer) if mentions[read.buffer] == 2 else None
            is_free = inner in siblings and outer not in replaced
            if inner and is_free and (both := _joined(inner, outer, read, scales)):
                replaced |= {inner: [], outer: [both]}
    program = program.map(lambda kernel: replaced.get(kernel, [kernel]))
    needed = {read.buffer for kernel in kernels_in(program.items) for read in kernel.reads}
    unread = scales.keys() - needed
    return program.map(lambda kernel: [kernel] * (kernel.target.buffer not in unread))


def _by_loop(items: Sequence[Item]) -> Iterator[dict[Kernel, None]]:
    """The kernels among the items, and then those of each loop's own body."""
    yield dict.fromkeys(item for item in items if isinstance(item, Kernel))
    for item in items:
        yield from () if isinstance(item, Kernel) else _by_loop(item.body)


def _joined(
    inner: Kernel, outer: Kernel, read: Element, scales: Mapping[Buffer, Kernel]
) -> Kernel | None:
    """`outer` takes each result of `inner` once, as `read`."""
    scaling, own = outer.reduction, {*outer.axes, *outer.reduction_axes}
    if not scaling or scaling.op is not Op.ADD or scaling.block or outer.dot or outer.bindings:
        return None
    pairs = [
        (dims.as_symbol(made), dims.as_symbol(taken))
        for made, taken in zip(inner.target.index, read.index, strict=True)
        if (made, taken) != (0, 0)
    ]
    places = {made: taken.expr for made, taken in pairs if made and taken}
    formulas = parts([scaling.term])
    if (
        len(places) != len(pairs)
        or {taken for _, taken in pairs} != own
        or len(own) != len(pairs)
        or read not in formulas
        or read in parts([outer.value])
        or scaling.term.dtype is not DType.F32
        or not all(isinstance(each, Apply | Constant | Element) for each in formulas)
        or not all(each.symbols <= own for each in formulas if isinstance(each, Element))
    ):
        return None

    def leaf(each: Element | Total) -> Formula:
        if isinstance(each, Total) or each is read:
            return Total(DType.I32)
        return scales[each.buffer].value_at(each.index) if each.buffer in scales else each

    scaled = Rewriter({}, leaf)(scaling.term)
    assert inner.reduction
    within = {old: axis(f"j{n}", extent(old)) for n, old in enumerate(inner.reduction_axes)}
    term = Rewriter(places | {old: new.expr for old, new in within.items()})(inner.reduction.term)
    axes = (*scaling.axes, *within.values())
    both = replace(outer, reduction=replace(inner.reduction, axes=axes, term=term, scaled=scaled))
    assert both.factors
    is_scaled_apart = scaling.axes and {*scaling.axes} <= depends_on(scaled)
    return both if is_scaled_apart and exclusive_axes(both, *both.factors[::-1]) else None


def _expands_scales(kernel: Kernel) -> bool:
    """Whether a few operations make a constant of smaller ones.

    Scales are a good part of what a product reads, so it reads those, and does the rest itself.
    """
    is_plain = all(at == 0 or dims.as_symbol(at) for at in kernel.target.index)
    return (
        kernel.target.buffer.role is Role.CONSTANT
        and is_plain
        and not kernel.bindings
        and len(kernel.formulas) <= _MOST_PARTS
        and all(isinstance(each, Apply | Constant | Element) for each in kernel.formulas)
        and sum(b.typical_bytes for b in kernel.buffers[1:]) < kernel.target.buffer.typical_bytes
    )
