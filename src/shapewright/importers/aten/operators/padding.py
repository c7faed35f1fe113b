"""Padding, by a number or by a tensor's own cells."""

from __future__ import annotations

from collections.abc import Sequence

from shapewright.dims import Size
from shapewright.importers.aten.operands import converted, pulled_back
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.slicing import continued
from shapewright.importers.values import Value, at_most, unsupported
from shapewright.tensor import Tensor

_MODES = {"reflection": "reflect", "replication": "edge"}
_EDGE_PADS = [f"{mode}_pad{rank}d" for mode in _MODES for rank in (1, 2, 3)]


def _cropped(x: Value, amounts: Sequence[Size]) -> tuple[Tensor, dict[int, tuple[Size, Size]]]:
    """What negative amounts leave, and the others by axis. They begin with the last axis."""
    result, added = x.tensor, {}
    for number, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.rank - 1 - number
        before, after = (0 if at_most(0, each) else -each for each in pair)
        if not at_most(before + after + 1, x.shape[axis]):
            raise unsupported("cropping a whole axis")
        result = result.slice(axis, before, x.shape[axis] - before - after)
        added[axis] = pair[0] + before, pair[1] + after
    return result, added


@operator("constant_pad_nd", exact=True)
def constant_pad(x: Value, amounts: Sequence[Size], filler: float) -> Tensor:
    inside, added = _cropped(x, amounts)
    return inside.pad(added, Value.rounded(converted(filler, x.dtype), x.dtype).item())


@operator(*_EDGE_PADS, exact=True)
def edge_pad(x: Value, amounts: Sequence[Size], *, node: Site) -> Tensor:
    """A reflection may read cells that are cropped, so cropping comes last."""
    result, mode = x.tensor, _MODES[node.name.partition("_")[0]]
    added = [each if at_most(0, each) else 0 for each in amounts]
    for number, pair in enumerate(zip(added[::2], added[1::2], strict=True)):
        result = continued(result, x.rank - 1 - number, *pair, mode)
    return _cropped(Value(result), [a - b for a, b in zip(amounts, added, strict=True)])[0]


@operator(*(f"{name}_backward" for name in _EDGE_PADS))
def edge_pad_backward(g: Value, x: Value, amounts: Sequence[Size], *, node: Site) -> Tensor:
    return pulled_back(lambda x: edge_pad(x, amounts, node=node), g, x)[0]
