"""Shape rules that several operators have in common."""

from __future__ import annotations

from typing import Any

from shapewright.dims import MAX_SIZE, Expr, Size, bounds, clamp
from shapewright.operators.arguments import REQUIRED, Arg
from shapewright.operators.shapes import Shapes

# What messages call the last one, two or three axes of a signal, an image or a volume.
SPATIAL_NAMES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}
# How the name of a convolution or a pool ends, by the rank that it takes.
RANK_SUFFIXES = {3: "1d", 4: "", 5: "3d"}
BROADCASTING = "An input's axis that is known to be 1 stretches to that of the others."


def per_axis(value: Any) -> tuple[Any, ...]:
    """An `int`, "pair" or "triple" argument as a tuple."""
    return value if isinstance(value, tuple) else (value,)


def window(
    s: Shapes,
    size: Size,
    what: str,
    *,
    kernel: Size,
    stride: Size = 1,
    padding: Size | tuple[Size, Size] = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Size:
    """How many positions a sliding window has on the axis that `what` names, such as "height".

    `padding` is for each side, or a pair (before, after). With `ceil_mode` the last window may
    hang over the end, provided that it starts before the padding there does.
    """
    before, after = padding if isinstance(padding, tuple) else (padding, padding)
    reach = dilation * (kernel - 1) + 1
    if ceil_mode:
        overhang = s.value(after - reach + stride)
        if isinstance(overhang, Expr):
            s.fail("E_CONSTRAINT", "with ceil_mode the window cannot vary at run time")
        after = min(overhang, 0) + reach - 1
    padded = size + before + after
    check_fits(s, padded, f"the padded {what}")
    s.at_least(padded, reach, f"the {what}" if padded is size else f"the padded {what}")
    if isinstance(stride, int):
        return (padded - reach) // stride + 1
    steps = s.unknown(f"the number of steps along the {what}", 0)
    s.at_most(steps * stride, padded - reach, f"the distance that the window moves in {what}")
    s.at_least((steps + 1) * stride, padded - reach + 1, f"the {what} that the steps cover")
    return steps + 1


def check_fits(s: Shapes, size: Size, what: str) -> None:
    """Refuse a size that is no tensor's in the plan, but is too large for one in `forward`."""
    if bounds(size)[0] > MAX_SIZE:
        s.fail("E_RESOURCE", f"{what} does not fit in 63 bits")


def same_margins(size: Size, *, kernel: int, stride: int, dilation: int = 1) -> tuple[Size, Size]:
    """The padding that gives a window `ceil(size / stride)` positions. The odd cell goes last."""
    total = clamp(dilation * (kernel - 1) - (size - 1) % stride, 0, MAX_SIZE)
    return total // 2, total - total // 2


def transposed(
    size: Size,
    *,
    kernel: Size,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    output_padding: Size = 0,
) -> Size:
    """The extent that a transposed convolution makes of `size`."""
    return (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1


def axis_argument(default: int = REQUIRED, *, help: str, synonym: str = "axis") -> Arg:
    """An argument that selects an axis. PyTorch calls it `dim`, and NumPy `axis`."""
    return Arg(int, default, synonyms=(synonym,), help=help)


def axis_index(s: Shapes, name: str, rank: int, *, batch: bool = False) -> int:
    """The axis that the argument `name` selects, counted from 0. Only with `batch` may it be 0."""
    return counted_axis(s, name, s.argument(name), rank, batch=batch)


def counted_axis(s: Shapes, name: str, given: int, rank: int, *, batch: bool = False) -> int:
    """As `axis_index`, for one axis of an argument that may hold several."""
    index = given + rank if given < 0 else given
    if not 0 <= index < rank:
        s.fail("E_ARGUMENT", f"{name}={given} is not an axis of a tensor of rank {rank}")
    if index == 0 and not batch:
        s.fail("E_ARGUMENT", f"{name}={given} is the batch axis")
    return index


def broadcast(s: Shapes, ports: tuple[str, str, str] = ("a", "b", "out")) -> None:
    """Two operands of one rank and batch, in which an extent of 1 stretches, and their result."""
    rank = s.rank(*ports)
    first, second, result = (s.axes(port, rank) for port in ports)
    s.equal(first[0], second[0], "the batch")
    s.equal(first[0], result[0], "the batch")
    for k in range(1, rank):
        s.separately(_broadcast_axis, f"axis {k}", first[k], second[k], result[k])


def _broadcast_axis(s: Shapes, what: str, first: Size, second: Size, result: Size) -> None:
    for one, other in ((first, second), (second, first)):
        if s.peek(one) == 1 or s.peek(result) == 1 or s.peek(one - other) == 0:
            s.equal(other, result, what)
            s.at_most(one, result, what)
            return
    unsolved = [size for size in (first, second, result) if s.peek(size) is None]
    for operand in (first, second):
        if s.peek(operand) is not None:
            s.equal(operand, result, what)
        elif isinstance(whole := s.peek(result), int):
            # It is 1 or the whole, which other conditions may decide between.
            s.at_most(operand, whole, what)
            s.equal(operand * (whole + 1 - operand), whole, f"{what}, unless it is 1,")
    if unsolved:
        # Their difference decides only if it is 0. Any other may be known while they are not.
        difference = [] if s.peek(first - second) else [first - second]
        s.value(*unsolved, *difference)
        _broadcast_axis(s, what, first, second, result)
