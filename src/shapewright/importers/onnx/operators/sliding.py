"""The attributes that convolutions and pools share: how a window slides over the spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.values import Value, invalid
from shapewright.ir.composites.spatial import pairs_by_axis, sliding_windows
from shapewright.tensor import Tensor

Ints: TypeAlias = tuple[int, ...]

MOST_SPATIAL_AXES = 3
"""That the composites take."""


@dataclass(frozen=True)
class Window:
    """`padding` is as the composites take it: before and after one axis, and then the next."""

    size: Ints
    stride: Ints
    dilation: Ints
    padding: tuple[Size, ...]

    @staticmethod
    def of(
        rank: int,
        size: Sequence[int],
        strides: Ints | None,
        dilations: Ints | None,
        pads: Ints | None,
    ) -> Window:
        """Over `rank` axes, from ONNX's attributes."""
        if rank < 1:
            raise invalid("its input needs an axis after the channels")
        amounts = checked("pads", pads, 2 * rank, least=0)
        return Window(
            checked("kernel_shape", size, rank),
            checked("strides", strides, rank),
            checked("dilations", dilations, rank),
            tuple(each for axis in range(rank) for each in amounts[axis::rank]),
        )

    @property
    def reach(self) -> Ints:
        """How many cells of each axis lie from the first tap to the last."""
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True))

    @property
    def taps(self) -> range:
        """The axes of `over`'s result that lie within one window."""
        return range(-len(self.size), 0)

    def auto_padded(self, x: Value, auto_pad: str) -> Window:
        if not is_same(auto_pad):
            return self if auto_pad != "VALID" else replace(self, padding=(0,) * len(self.padding))
        padding: list[Size] = []
        for extent, reach, step in zip(x.tensor.shape[2:], self.reach, self.stride, strict=True):
            padding += halves(dims.clamp(reach - 1 - (extent - 1) % step, 0), auto_pad)
        return replace(self, padding=tuple(padding))

    def over(self, x: Tensor, filler: float = 0) -> Tensor:
        """The windows, as `[batch, channels, *positions, *taps]`."""
        padded = x.pad(pairs_by_axis(x, self.padding), filler)
        return sliding_windows(padded, self.size, self.stride, self.dilation)


def checked(name: str, values: Sequence[int] | None, count: int, least: int = 1) -> Ints:
    """An attribute that has `count` numbers, each `least` by default."""
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise invalid(f"{name} needs {count} numbers of at least {least}, not {list(values)!s:.80}")
    return tuple(values)


def is_same(auto_pad: str) -> bool:
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise invalid(f"there is no auto_pad {auto_pad!r:.40}")
    return auto_pad.startswith("SAME")


def halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    """The padding before and after. Only SAME_UPPER puts the odd cell after."""
    less = total // 2
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)
