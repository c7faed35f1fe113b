"""Operators that rearrange, repeat, join or cut, by positions that do not depend on data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.aten.operands import Ints, converted, quotient, stretched, with_axis
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.indexing import flat_offsets, positions_along
from shapewright.importers.slicing import clamped_position, sliced
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Value, at_most, conform, equal, fixed
from shapewright.tensor import Tensor, arange, concat, where


@operator("view", "_unsafe_view", "reshape", "view_copy", exact=True)
def reshape(x: Value, shape: Sequence[Size]) -> Tensor:
    count, known = dims.product(x.shape), dims.product(size for size in shape if size != -1)
    sizes = [quotient(count, known) if size == -1 else size for size in shape]
    equal(count, dims.product(sizes))  # They may be spelled differently.
    return x.settled().tensor.reshape(list(map(tracer().sizes.simplified, sizes)))


@operator("permute", "permute_copy", exact=True)
def permute(x: Value, order: Ints) -> Tensor:
    return x.tensor.permute(order)


@operator("transpose.int", "t", exact=True)
def transpose(x: Value, first: int = 0, second: int = -1) -> Tensor:
    return with_axis(x).tensor.transpose(first, second)


@operator("unsqueeze", exact=True)
def unsqueeze(x: Value, dim: int) -> Tensor:
    return x.tensor.unsqueeze(dim)


@operator("squeeze.default|dim|dims", exact=True)
def squeeze(x: Value, named: int | Ints | None = None) -> Tensor:
    x = with_axis(x)
    axes = range(x.rank) if named is None else [named] if isinstance(named, int) else named
    gone = {x.axis(axis) for axis in axes if equal(x.shape[axis], 1)}
    x = x.settled()
    return x.tensor.reshape([size for axis, size in enumerate(x.shape) if axis not in gone])


@operator("expand", "expand_copy", exact=True)
def expand(x: Value, shape: Sequence[Size], *, implicit: bool) -> Tensor:
    pairs = zip([*[1] * (len(shape) - x.rank), *x.shape], shape, strict=True)
    return stretched(x.tensor, [own if size == -1 else size for own, size in pairs])


@operator("repeat", exact=True)
def repeat(x: Value, counts: Sequence[Size]) -> Tensor:
    pairs = list(zip(counts, [*[1] * (len(counts) - x.rank), *x.shape], strict=True))
    spread = x.tensor.reshape([each for _, size in pairs for each in (1, size)])
    return spread.expand(*pairs).reshape([count * size for count, size in pairs])


@operator("flip", exact=True)
def flip(x: Value, axes: Ints) -> Tensor:
    return reduce(Tensor.flip, axes, with_axis(x).tensor)


@operator("roll", exact=True)
def roll(x: Value, shifts: Sequence[Size], axes: Ints) -> Tensor:
    result = with_axis(x).tensor if axes else x.tensor.reshape(-1)
    for shift, axis in zip(shifts, axes or [0], strict=True):
        extent = result.shape[axis]
        moved = shift if at_most(0, shift) else shift + extent
        if not (at_most(0, moved) and at_most(moved + 1, extent)):
            moved = shift % fixed(extent)
        if at_most(1, moved):
            result = concat(result.split([extent - moved, moved], axis)[::-1], axis)
    return result.reshape(x.shape)


@operator("cat", empties=True)
def cat(parts: Sequence[Value], dim: int, *, node: Site) -> Tensor:
    tensors = [converted(each, node.dtype) for each in parts if not each.is_empty]
    axis = tensors[0].axis(dim)
    others = [None if number == axis else size for number, size in enumerate(tensors[0].shape)]
    return concat([conform(each, others) for each in tensors], axis)


@operator("stack")
def stacked(parts: Sequence[Value], dim: int, *, node: Site) -> Tensor:
    return cat([Value(each.tensor.unsqueeze(dim)) for each in parts], dim, node=node)


def _span(extent: Size, start: Size | None, end: Size | None) -> tuple[Size, Size]:
    """The first position and the length of a slice as Python takes it."""
    first = clamped_position(start or 0, extent, 0, extent)
    last = extent if end is None else clamped_position(end, extent, first, extent)
    return first, last - first


@operator("slice.Tensor", exact=True)
def slice_(x: Value, dim: int, start: Size | None, end: Size | None, step: Size) -> Tensor:
    part = x.tensor.slice(dim, *_span(x.shape[dim], start, end))
    return part if step == 1 else part.window(dim, 1, fixed(step)).squeeze(-1)


@operator("select.int", exact=True)
def select(x: Value, dim: int, index: Size) -> Tensor:
    position = index if at_most(0, index) else index + x.shape[dim]
    at_most(position + 1, x.shape[dim])  # PyTorch knows this, and the compiler must.
    return x.tensor.slice(dim, position, 1).squeeze(dim)


@operator("split_with_sizes", "unsafe_split_with_sizes", exact=True)
def split_by_sizes(x: Value, lengths: Sequence[Size], dim: int) -> list[Value]:
    equal(sum(lengths), x.shape[dim])
    starts = accumulate(lengths, initial=0)
    return [sliced(x, x.axis(dim), *pair) for pair in zip(starts, lengths, strict=False)]


@operator("split.Tensor", "unsafe_split.Tensor", exact=True)
def split(x: Value, length: Size, dim: int, *, node: Site) -> list[Value]:
    whole = len(node.source.meta["val"]) - 1
    return split_by_sizes(x, [*[length] * whole, x.shape[dim] - length * whole], dim)


@operator("unbind.int", exact=True)
def unbind(x: Value, dim: int) -> list[Tensor]:
    return [select(x, dim, index) for index in range(fixed(x.shape[dim]))]


def _placed(part: Tensor, axis: int, extent: Size, start: Size, step: int) -> Tensor:
    """Zeros, with `part` at every `step`th place from `start` on."""
    if step > 1:
        spaced = part.unsqueeze(axis + 1).pad({axis + 1: (0, step - 1)}).flatten(axis, axis + 1)
        part = spaced.slice(axis, 0, spaced.shape[axis] - step + 1)
    return part.pad({axis: (start, extent - start - part.shape[axis])})


@operator("slice_backward", exact=True)
def slice_backward(
    g: Value, shape: Sequence[Size], dim: int, start: Size, end: Size, step: Size
) -> Tensor:
    first, _ = _span(shape[dim], start, end)
    return _placed(g.tensor, g.axis(dim), shape[dim], first, fixed(step))


@operator("select_backward", exact=True)
def select_backward(g: Value, shape: Sequence[Size], dim: int, index: Size) -> Tensor:
    return slice_backward(Value(g.tensor.unsqueeze(dim)), shape, dim, index, shape[dim], 1)


@operator("slice_scatter", empties=True)
def slice_scatter(
    x: Value, source: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Tensor:
    if source.is_empty:
        return x.tensor
    axis, extent = x.axis(dim), x.shape[dim]
    first, length = _span(extent, start, end)
    others = [None if number == axis else size for number, size in enumerate(x.shape)]
    part = conform(converted(source, x.dtype), others)
    if step == 1:
        before, after = (
            sliced(x, axis, 0, first),
            sliced(x, axis, first + length, extent - first - length),
        )
        return concat([v.tensor for v in (before, Value(part), after) if not v.is_empty], axis)
    offsets = positions_along(axis, extent, x.rank) - first
    is_taken = (offsets > -1) & (offsets < length) & (offsets % fixed(step) < 1)
    return where(is_taken, _placed(part, axis, extent, first, fixed(step)), x.tensor)


@operator("select_scatter")
def select_scatter(x: Value, source: Value, dim: int, index: Size) -> Tensor:
    position = index if at_most(0, index) else index + x.shape[dim]
    return slice_scatter(x, Value(source.tensor.unsqueeze(dim)), dim, position, position + 1, 1)


@operator("unfold", exact=True)
def unfold(x: Value, dim: int, size: int, step: int) -> Tensor:
    return x.tensor.window(dim, size, step) if x.rank else x.tensor.reshape(1)


@operator("diagonal", exact=True)
def diagonal(x: Value, offset: int, first: int, second: int) -> Tensor:
    axes = x.axis(first), x.axis(second)
    matrices = x.tensor.permute(*axes, *(axis for axis in range(x.rank) if axis not in axes))
    rows, columns = matrices.shape[0] - max(-offset, 0), matrices.shape[1] - max(offset, 0)
    steps = arange(rows if at_most(rows, columns) else columns)
    offsets = flat_offsets([steps + max(-offset, 0), steps + max(offset, 0)], matrices.shape[:2])
    return matrices.flatten(0, 1).gather(offsets).moveaxis(0, -1)
