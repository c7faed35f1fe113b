"""How a step stores what attention reads of earlier positions: keys, values and masks."""

from __future__ import annotations

from typing import NamedTuple

from shapewright.dims import Size, Symbol, ceil_div
from shapewright.ir import build
from shapewright.ir.nodes import Shape
from shapewright.ir.tensor import Tensor, concat


class Occupancy(NamedTuple):
    """The sizes that the caches of one sliding window have in common."""

    held: Symbol
    """How many earlier positions they hold, which are the latest."""
    spare: Symbol
    """How many whole pages stay free after the call."""


class Cache(NamedTuple):
    """A state with room for later positions, so that a call writes only its own.

    It has the shape of the value that it stores, so each head's positions lie together.
    """

    axis: int
    window: int
    """Queries see only this many positions; 0 is all."""
    page: int
    """Its room is a multiple of this."""
    in_pages: bool
    """Whether it is laid out by `paged`."""

    def stored_shape(self, shape: Shape, room: Size) -> Shape:
        before, after = shape[: self.axis], shape[self.axis + 1 :]
        if self.in_pages:
            return (*before, room // self.page, *after, self.page)
        return (*before, room, *after)

    def room(self, sizes: Occupancy, count: Size) -> Size:
        return (ceil_div(sizes.held.expr + count, self.page) + sizes.spare.expr) * self.page

    def appended(self, state: Tensor, held: Size, new: Tensor) -> tuple[Tensor, Tensor]:
        """The state with `new` after its first `held` positions, and all those positions."""
        axis = self.axis
        old, total = unpaged(state) if self.in_pages else state, held + new.shape[axis]
        rest = old.slice(axis, total, old.shape[axis] - total)
        joined = concat([old.slice(axis, 0, held), new, rest], axis)
        if not self.in_pages:
            return joined, joined.slice(axis, 0, total)
        pages = paged(joined, self.page)
        return pages, unpaged(pages).slice(axis, 0, total)


def paged(keys: Tensor, page: int) -> Tensor:
    """`[B, G, S, h]` in memory as `[B, G, S / page, h, page]`.

    That is how the product with the queries would pack its panel, so it reads them where they lie.
    """
    pages = ceil_div(keys.shape[2], page)
    padded = keys.pad({2: (0, pages * page - keys.shape[2])})
    return staged(padded.unflatten(2, (pages, page)).transpose(3, 4))


def unpaged(pages: Tensor) -> Tensor:
    return pages.transpose(3, 4).flatten(2, 3)


def staged(x: Tensor) -> Tensor:
    return Tensor(build.stage(x.node))
