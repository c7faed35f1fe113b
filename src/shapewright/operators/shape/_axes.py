"""Shape rules for operators that change or remove axes one at a time."""

from collections.abc import Sequence

from shapewright.diagnostics import counted
from shapewright.dims import Size
from shapewright.operators import Arg, Shapes
from shapewright.operators.rules import axis_index

KEEPDIM = Arg(bool, False, help="Keep the axis, with an extent of 1.")
REDUCTION = "`dim` is removed, or has an extent of 1 with `keepdim`."


def replaced(axes: Sequence[Size], axis: int, *extents: Size) -> tuple[Size, ...]:
    """`axes` with `extents`, which may be none, in the place of one of them."""
    return (*axes[:axis], *extents, *axes[axis + 1 :])


def remove_axis(s: Shapes) -> Size:
    """The result lacks the axis `dim`, whose extent is returned."""
    s.rank("x", "out")
    rank = s.rank("x") if s.has_rank("x") else s.rank("out") + 1
    axis = axis_index(s, "dim", rank)
    x = s.axes("x", rank)
    s.set("out", replaced(x, axis))
    return x[axis]


def reduction(s: Shapes) -> None:
    """The axis `dim` is folded, and stays as an extent of 1 with `keepdim`."""
    if s["keepdim"]:
        rank = s.rank("x", "out")
        axis = axis_index(s, "dim", rank)
        s.set("out", replaced(s.axes("x", rank), axis, 1))
    else:
        remove_axis(s)


def margins_by_axis(amounts: Sequence[Size], rank: int) -> dict[int, tuple[Size, Size]]:
    """The (before, after) pairs of a list whose first pair is for the last axis."""
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    return dict(enumerate(pairs, rank - len(pairs)))


def unpaired(name: str, amounts: Sequence[Size]) -> str | None:
    """What is wrong with an argument that should be a list of pairs, if anything."""
    if amounts and len(amounts) % 2 == 0:
        return None
    return (
        f"{name} needs a (before, after) pair for each axis, not {counted(len(amounts), 'value')}"
    )


def margins(s: Shapes, name: str, rank: int) -> dict[int, tuple[Size, Size]]:
    """The pairs of the argument `name` by axis. The batch may not be among them."""
    if fault := unpaired(name, s[name]):
        s.fail("E_ARGUMENT", fault)
    pairs = margins_by_axis(s[name], rank)
    if len(pairs) >= rank:
        s.fail(
            "E_ARGUMENT",
            f"{name} has {len(pairs)} pairs, which would reach the batch at rank {rank}",
        )
    return pairs
