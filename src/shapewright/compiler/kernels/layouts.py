"""Where a buffer's elements lie: the order of its dimensions, and the zeros around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from shapewright.compiler.kernels.formulas import Buffer
from shapewright.dims import Size

Halo: TypeAlias = tuple[tuple[int, int], ...]


class Layout(NamedTuple):
    order: tuple[int, ...]  # the dimensions, outermost first
    strides: tuple[Size, ...]
    origin: Size  # the offset of the element whose index is all zeros
    size: Size
    halo: Halo = ()

    def offset(self, index: Sequence[Size]) -> Size:
        return sum((i * stride for i, stride in zip(index, self.strides, strict=True)), self.origin)


Layouts: TypeAlias = dict[Buffer, Layout]
