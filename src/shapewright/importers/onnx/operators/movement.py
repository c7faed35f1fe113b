"""Operators that rearrange, repeat, join or cut, by positions that do not depend on data."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from shapewright import dims, tensor
from shapewright.dims import Size
from shapewright.importers.onnx.operators.shapes import distinct_axes
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.slicing import clamped_position, continued, sliced, with_size
from shapewright.importers.values import (
    Value,
    at_most,
    broadcast_shape,
    conform,
    described,
    equal,
    invalid,
    is_empty,
    unstretched,
)
from shapewright.tensor import Tensor, arange, where


@operator("Transpose", exact=True)
def transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Tensor:
    return x.tensor.permute(range(x.rank)[::-1] if perm is None else perm)


@operator("Expand", exact=True)
def expand(x: Value, shape: Value) -> Value | Tensor:
    sizes = broadcast_shape(x.shape, shape.sizes())
    if is_empty(sizes):
        return Value.empty(sizes, x.dtype)
    x = x.settled()
    return conform(x.tensor, unstretched(x.shape, sizes)).expand(sizes)


@operator("Tile", exact=True)
def tile(x: Value, repeats: Value) -> Value | Tensor:
    pairs = list(zip(repeats.sizes(), x.shape, strict=True))
    shape = [count * size for count, size in pairs]
    if is_empty(shape):
        return Value.empty(shape, x.dtype)
    result = x.tensor
    for axis, (count, _) in enumerate(pairs):
        if count != 1:
            spread = result.unsqueeze(axis)
            result = spread.expand(with_size(spread.shape, axis, count)).flatten(axis, axis + 1)
    return result


@operator("Concat", exact=True)
def concat(*parts: Value, axis: int) -> Value:
    # Exporters join an empty vector, which stands for nothing, to tensors of any rank.
    first = next((each for each in parts if each.shape != (0,)), parts[0])
    axis = first.axis(axis)
    others = [None if number == axis else size for number, size in enumerate(first.shape)]
    full = [each for each in parts if each.shape != (0,) and each.shape[axis] != 0] or [first]
    return Value(tensor.concat([conform(each.tensor, others) for each in full], axis), first.dtype)


@operator("Split", exact=True)
def split(
    x: Value, split: Value | None = None, *, axis: int, num_outputs: int | None = None, node: Site
) -> list[Value]:
    axis, count = x.axis(axis), len(node.wanted)
    extent = x.shape[axis]
    if split is not None and not split.is_empty:
        lengths = split.sizes()
    elif num_outputs is None or equal(extent % count, 0):
        lengths = [extent // count] * count
    else:
        most = dims.ceil_div(extent, count)
        lengths = [*[most] * (count - 1), extent - most * (count - 1)]
    if len(lengths) != count or num_outputs not in (None, count):
        raise invalid(f"it has {count} outputs for {num_outputs or len(lengths)} parts")
    return parts_of(x, axis, lengths)


def parts_of(x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    extent = x.shape[axis]
    if not (all(at_most(0, each) for each in lengths) and equal(sum(lengths), extent)):
        raise invalid(f"can't split {described([extent])} into {described(lengths)}")
    starts = accumulate(lengths, initial=0)
    return [sliced(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@operator("Slice", exact=True)
def slice_(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts, lasts = starts.sizes(), ends.sizes()
    named = distinct_axes(x, axes.ints() if axes else range(len(firsts)))
    strides = steps.ints() if steps else [1] * len(firsts)
    for axis, start, end, step in zip(named, firsts, lasts, strides, strict=True):
        x = x.settled()
        extent = x.shape[axis]
        if step > 0:
            start, end = (
                clamped_position(start, extent, 0, extent),
                clamped_position(end, extent, 0, extent),
            )
            x = sliced(x, axis, start, end - start)
        elif step < 0:
            start, end = (
                clamped_position(start, extent, 0, extent - 1),
                clamped_position(end, extent, -1, extent - 1),
            )
            x = sliced(x, axis, end + 1, start - end)
            x = Value(x.tensor.flip(axis), x.dtype)
        else:
            raise invalid("a step is 0")
        if abs(step) > 1 and x.shape[axis] != 0:
            is_single = abs(step) >= 2**31 and at_most(x.shape[axis], abs(step))
            picked = (
                x.tensor.slice(axis, 0, 1)
                if is_single
                else x.tensor.window(axis, 1, abs(step)).squeeze(-1)
            )
            x = Value(picked, x.dtype)
    return x


@operator("Pad", exact=True)
def pad(
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
) -> Value | Tensor:
    named, amounts = distinct_axes(x, axes.ints() if axes else range(x.rank)), pads.sizes()
    if len(amounts) != 2 * len(named):
        raise invalid(f"it needs {2 * len(named)} amounts, not {len(amounts)}")
    added: dict[int, tuple[Size, Size]] = {}
    for axis, *pair in zip(named, amounts, amounts[len(named) :], strict=False):
        before, after = (0 if at_most(0, each) else -each for each in pair)
        added[axis] = pair[0] + before, pair[1] + after
        if (before, after) != (0, 0):
            if not at_most(before + after, x.shape[axis]):  # Then it removes padding too.
                added[axis] = x.shape[axis] + sum(pair), 0
            x = sliced(x, axis, before, x.shape[axis] - before - after)
    if mode == "constant":
        filler = Value.of(0, x.dtype) if value is None or value.is_empty else value
        return _filled(
            x, added, Value.rounded(filler.tensor, x.dtype) if filler.dtype != x.dtype else filler
        )
    result = x.tensor
    for axis, (before, after) in added.items():
        if (before, after) != (0, 0):
            result = continued(result, axis, before, after, mode)
    return result


def _filled(x: Value, added: dict[int, tuple[Size, Size]], filler: Value) -> Value | Tensor:
    if x.is_empty:
        return Value.full([n + sum(added.get(k, ())) for k, n in enumerate(x.shape)], filler)
    if (known := Value(filler.tensor).constant()) is not None:
        return x.tensor.pad(added, known.item())
    inside = tensor.full(x.shape, True, tensor.DType.BOOL).pad(added)
    return where(inside, x.tensor.pad(added), filler.tensor.reshape())


@operator("Trilu", exact=True)
def trilu(x: Value, k: Value | None = None, *, upper: int) -> Tensor:
    rows, columns = x.tensor.shape[-2:]
    diagonals, first = arange(columns) - arange(rows).unsqueeze(1), k.tensor.reshape() if k else 0
    return where(diagonals >= first if upper else diagonals <= first, x.tensor, 0)


@operator("DepthToSpace", exact=True)
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.tensor.shape
    depth = _blocks(channels, blocksize**2)
    if _is_depth_last(mode):
        blocks = x.tensor.unflatten(1, [blocksize, blocksize, depth]).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.tensor.unflatten(1, [depth, blocksize, blocksize]).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@operator("SpaceToDepth", exact=True)
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.tensor.shape
    rows, columns = _blocks(height, blocksize), _blocks(width, blocksize)
    blocks = x.tensor.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if _is_depth_last(mode) else (0, 1, 3, 5, 2, 4)
    return blocks.permute(order).flatten(1, 3)


def _is_depth_last(mode: str) -> bool:
    if mode not in ("DCR", "CRD"):
        raise invalid(f"there is no mode {mode!r:.40}")
    return mode == "DCR"


def _blocks(extent: Size, block: int) -> Size:
    if block < 1 or not equal(extent % block, 0):
        raise invalid(f"{block} does not divide the size {described([extent])}")
    return extent // block
