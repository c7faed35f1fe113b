"""What composites over `[batch, channels, *positions]` share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from shapewright.dims import MAX_SIZE, Size, clamp
from shapewright.ir.composites.declaration import require
from shapewright.ir.tensor import Tensor

T = TypeVar("T")


def spatial_axes(x: Tensor, **per_axis: Sequence[Size]) -> range:
    """The axes of `x` from 2 on, for which each of `per_axis` must hold positive sizes."""
    require(3 <= x.rank <= 5, f"needs one to three axes after the channels, not {x}")
    for name, values in per_axis.items():
        is_positive = all(not isinstance(value, int) or value > 0 for value in values)
        require(
            len(values) == x.rank - 2 and is_positive,
            f"{name} needs {x.rank - 2} positive values, not {values}",
        )
    return range(2, x.rank)


def pairs_by_axis(x: Tensor, padding: Sequence[T]) -> dict[int, tuple[T, T]]:
    """Flat `before, after, ...` amounts, by the axis of `x` that each pair belongs to."""
    require(len(padding) == 2 * (x.rank - 2), f"padding needs two amounts per spatial axis of {x}")
    return dict(enumerate(zip(padding[::2], padding[1::2], strict=True), start=2))


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """`vector`, shaped to broadcast along axis 1 of `x`."""
    require(vector.shape == x.shape[1:2], f"{vector} does not match the channels of {x}")
    return vector.reshape(-1, *(1,) * (x.rank - 2))


def sliding_windows(
    x: Tensor, size: Sequence[Size], stride: Sequence[int], dilation: Sequence[int] | None = None
) -> Tensor:
    """Windows over the axes from 2 on, as `[batch, channels, *positions, *taps]`."""
    for k, spacing in enumerate(dilation or [1] * len(size)):
        x = x.window(k + 2, size[k], stride[k], spacing)
    return x


def region(x: Tensor, starts: Sequence[Size], extents: Sequence[Size]) -> Tensor:
    """A box of the axes from 2 on. Where it runs past their ends, it holds zeros."""
    for axis, (start, extent) in enumerate(zip(starts, extents, strict=True), start=2):
        lacking = clamp(start + extent - x.shape[axis], 0, MAX_SIZE)
        x = x.pad({axis: (0, lacking)}).slice(axis, start, extent)
    return x


def interleave(x: Tensor) -> Tensor:
    """Merge `[batch, channels, *positions, *phases]`: on each axis, phases count fastest."""
    rank = (x.rank - 2) // 2
    merged = [x.shape[2 + k] * x.shape[2 + rank + k] for k in range(rank)]
    order = [axis for k in range(rank) for axis in (2 + k, 2 + rank + k)]
    return x.permute(0, 1, *order).reshape(*x.shape[:2], *merged)
