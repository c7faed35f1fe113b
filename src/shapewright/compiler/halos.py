"""Zeroes a large buffer's halo just before the buffer is written, so any buffer may reuse its slot.

Any other halo is zeroed only when the sizes change. That costs a call nothing, but keeps the memory
from all buffers of another layout.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shapewright.compiler.kernels.formulas import Buffer, Constant, Element, Role
from shapewright.compiler.kernels.kernel import Item, Kernel, Nest, axis, buffers_in, new_axes
from shapewright.compiler.kernels.layouts import Layout, Layouts
from shapewright.compiler.sizes import in_large_call
from shapewright.ir.nodes import DType

# Below this, the memory saved is not worth a step in every call.
_MIN_BYTES = 4 * 2**20


def zero_halos(items: Sequence[Item], layouts: Layouts) -> tuple[list[Item], set[Buffer]]:
    """The flattened items with a step for each such halo, and the buffers that got one."""
    zeroed = {
        buffer
        for buffer, layout in layouts.items()
        if layout.halo
        and buffer.role is Role.SCRATCH
        and in_large_call(layout.size) * buffer.dtype.itemsize >= _MIN_BYTES
    }
    waiting, steps = set(zeroed), list[Item]()
    for item in items:
        for buffer in buffers_in(item) if waiting else ():
            if buffer in waiting:
                waiting.remove(buffer)
                sides = tuple(_sides(buffer, layouts[buffer]))
                steps.append(Nest(axis("once", 1), Constant(1, DType.I64), None, sides))
        steps.append(item)
    return steps, zeroed


def _sides(buffer: Buffer, layout: Layout) -> Iterator[Kernel]:
    """A side is one run of memory for each index of the dimensions outside its own."""
    for level, dimension in enumerate(layout.order):
        outside, stride = layout.order[:level], layout.strides[dimension]
        before, after = layout.halo[dimension]
        for first, count in (0, before), (before + buffer.shape[dimension], after):
            if count:
                lengths = [*(buffer.shape[each] for each in outside), count * stride]
                axes, (*index, along) = new_axes("i", lengths)
                offset = first * stride + along
                for each, position in zip(outside, index, strict=True):
                    offset += (layout.halo[each][0] + position) * layout.strides[each]
                side, zero = Element(buffer, (offset,), is_flat=True), Constant(0, buffer.dtype)
                yield Kernel(axes, side, zero, lanes=axes[-1] if axes else None)
