"""How the axes may nest, and what belongs in a GPU block."""

from __future__ import annotations

from shapewright.ir.build.memory import LARGEST_BOUND
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.format.verifier.placement import Path, Placement
from shapewright.ir.nodes import Node, Op

_NEVER_INSIDE = {
    "thread": ("thread", "global", "device"),
    "global": ("thread", "global"),
    "local": ("local", "warp"),
    "warp": ("local", "warp"),
    "device": tuple(LARGEST_BOUND),
}
THREADS_PER_ITERATION = {"local": 1, "warp": 32}


def check_axes(placement: Placement) -> None:
    """Check every loop and every write."""
    block_sizes: dict[Node, tuple[int, Node]] = {}
    for counter, path in placement.loops.items():
        axis = counter.attrs["axis"]
        for other in _NEVER_INSIDE.get(axis, ()):
            if outer := _find(path[:-1], other):
                message = f"a loop of axis {axis} can't be inside one of axis {other}"
                raise _refusal(message, counter, outer, "the outer loop")
        if axis in THREADS_PER_ITERATION:
            grid = _find(path, "global")
            if grid is None:
                message = f"a {axis} loop must be inside a global loop"
                raise InvalidProgramError("E_UIR_LOOP", message, counter)
            size = counter.operands[0].attrs["value"] * THREADS_PER_ITERATION[axis]
            agreed, first = block_sizes.setdefault(grid, (size, counter))
            if size != agreed:
                message = f"the loops of one block must agree on its size, but this one has {size}"
                raise _refusal(message, counter, first, f"this one has {agreed}")
    for writer in placement.writers.values():
        path = placement.path(writer)
        home = "warp" if writer.op is Op.MMA else "local"
        if (grid := _find(path, "global")) and not _find(path, home):
            message = f"in a global loop, each {writer.op.value} belongs in a {home} loop"
            raise _refusal(message, writer, grid, "the global loop")


def _find(path: Path, axis: str) -> Node | None:
    return next((counter for counter in path if counter.attrs["axis"] == axis), None)


def _refusal(message: str, culprit: Node, other: Node, role: str) -> InvalidProgramError:
    return InvalidProgramError("E_UIR_LOOP", message, culprit, related={other: role})
