"""Positions on an axis, which count from its end when they are negative."""

from shapewright.dims import Size, bounds
from shapewright.operators import Shapes


def is_from_end(position: Size) -> bool:
    low, high = bounds(position)
    return low < 0 and high <= 0


def from_front(position: Size, extent: Size) -> Size:
    return extent + position if is_from_end(position) else position


def position_argument(s: Shapes, name: str) -> Size:
    """An argument that must keep its sign at run time. One that is solved for is not negative."""
    position: Size = s[name] if s.call.args[name] is ... else s.argument(name)
    if s.call.args[name] is not ... and is_from_end(position):
        s.at_most(position, -1, name)
    else:
        s.at_least(position, 0, name)
    return position
