"""The shape rule of operators that take only the batch from their input."""

from shapewright.dims import Size
from shapewright.operators import Shapes


def shaped_by_argument(s: Shapes) -> tuple[Size, ...]:
    """The result is `[B, *shape]`; an empty `shape` is read off it. Returns that shape."""
    given = s["shape"]
    batch, *extents = s.axes("out", len(given) + 1 if given else None)
    for axis, (extent, wanted) in enumerate(zip(extents, given, strict=False), 1):
        s.equal(extent, wanted, f"axis {axis} of the result")
    s.equal(batch, s["B"], "the batch")
    s.record("shape", tuple(extents))
    return tuple(extents)
