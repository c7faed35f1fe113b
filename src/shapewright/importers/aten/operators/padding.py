"""Padding, by a number or by a tensor's own cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from shapewright.dims import Size
from shapewright.importers.aten.operands import converted, pulled_back
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.slicing import continued
from shapewright.importers.values import Value, at_most, unsupported
from shapewright.tensor import Tensor

_Margins = Mapping[int, tuple[Size, Size]]

_MODES = {"reflection": "reflect", "replication": "edge"}
_EDGE_PADS = [f"{mode}_pad{rank}d" for mode in _MODES for rank in (1, 2, 3)]


def _padded(
    x: Tensor, amounts: Sequence[Size], pad: Callable[[Tensor, _Margins], Tensor]
) -> Tensor:
    """The amounts begin with the last axis, and negative ones crop.

    That comes last, since a reflection may read those cells, and they may be all of an axis.
    """
    given = {x.rank - 1 - n // 2: amounts[n : n + 2] for n in range(0, len(amounts), 2)}
    added = {axis: (_positive(pair[0]), _positive(pair[1])) for axis, pair in given.items()}
    result = pad(x, added)
    for axis, (before, after) in given.items():
        start, length = added[axis][0] - before, x.shape[axis] + before + after
        if not at_most(1, length):
            raise unsupported("an empty result")
        result = result.slice(axis, start, length)
    return result


def _positive(amount: Size) -> Size:
    return amount if at_most(0, amount) else 0


@operator("constant_pad_nd", exact=True)
def constant_pad(x: Value, amounts: Sequence[Size], filler: float) -> Tensor:
    value = Value.rounded(converted(filler, x.dtype), x.dtype).item()
    return _padded(x.tensor, amounts, lambda inside, margins: inside.pad(margins, value))


@operator(*_EDGE_PADS, exact=True)
def edge_pad(x: Value, amounts: Sequence[Size], *, node: Site) -> Tensor:
    def pad(result: Tensor, margins: _Margins) -> Tensor:
        for axis, pair in margins.items():
            result = continued(result, axis, *pair, _MODES[node.name.partition("_")[0]])
        return result

    return _padded(x.tensor, amounts, pad)


@operator(*(f"{name}_backward" for name in _EDGE_PADS))
def edge_pad_backward(g: Value, x: Value, amounts: Sequence[Size], *, node: Site) -> Tensor:
    return pulled_back(lambda x: edge_pad(x, amounts, node=node), g, x)[0]
