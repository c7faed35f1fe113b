"""Views by strides, which autograd takes where a view was written to.

They address the storage, which is known only if the operand fills that.
"""

from __future__ import annotations

from collections.abc import Sequence

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.aten.operands import converted
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.aten.tensors import example, inverse, is_dense, memory_order
from shapewright.importers.indexing import overwritten, positions_along
from shapewright.importers.slicing import sliced
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Value, at_most, conform, unsupported
from shapewright.tensor import DType, Tensor, concat, scalar


class _View:
    def __init__(
        self,
        x: Value,
        shape: Sequence[Size],
        strides: Sequence[Size],
        offset: Size | None,
        node: Site,
    ) -> None:
        traced = node.source.all_input_nodes[0].meta["val"]
        self.start, self._steps = offset or 0, list(zip(shape, strides, strict=True))
        self.end = sum(((size - 1) * stride for size, stride in self._steps), self.start + 1)
        self.base_order = memory_order(traced)
        is_whole = is_dense(traced, self.base_order) and not example(traced.storage_offset())
        if not (is_whole and at_most(self.end, dims.product(x.shape))):
            raise unsupported("a view beyond a dense tensor")
        self.base = x.tensor.permute(self.base_order)
        self.storage = self.base.reshape(-1)

    @property
    def dense_order(self) -> list[int] | None:
        """The order of the axes in which the view is one run of the storage, if there is one."""
        steps, step = self._steps, dims.product([])
        order = sorted(range(len(steps)), key=lambda axis: -tracer().sizes.example(steps[axis][1]))
        for size, stride in (steps[axis] for axis in reversed(order)):
            if size != 1 and stride != step:
                return None
            step *= size
        return order

    @property
    def offsets(self) -> Tensor:
        rank, steps = len(self._steps), enumerate(self._steps)
        terms = (positions_along(axis, size, rank) * stride for axis, (size, stride) in steps)
        return sum(terms, scalar(self.start, DType.I64))


@operator("as_strided", exact=True)
def as_strided(
    x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None, *, node: Site
) -> Tensor:
    view = _View(x, shape, strides, offset, node)
    if (order := view.dense_order) is None:
        return view.storage.gather(view.offsets)
    run = view.storage.slice(0, view.start, view.end - view.start)
    return run.reshape([shape[axis] for axis in order]).permute(inverse(order))


@operator("as_strided_scatter")
def as_strided_scatter(
    x: Value,
    source: Value,
    shape: Sequence[Size],
    strides: Sequence[Size],
    offset: Size | None,
    *,
    node: Site,
) -> Tensor:
    view, given = _View(x, shape, strides, offset, node), conform(converted(source, x.dtype), shape)
    if (order := view.dense_order) is None:
        written = overwritten(view.storage, view.offsets, given)
    else:
        old, run = Value(view.storage), Value(given.permute(order).reshape(-1))
        parts = (
            sliced(old, 0, 0, view.start),
            run,
            sliced(old, 0, view.end, old.shape[0] - view.end),
        )
        written = concat([each.tensor for each in parts if not each.is_empty], 0)
    return written.reshape(view.base.shape).permute(inverse(view.base_order))
