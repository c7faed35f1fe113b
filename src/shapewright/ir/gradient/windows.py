"""The VJP of a sliding window, as movement and sums, so that nothing is scattered."""

from __future__ import annotations

import functools
import operator

from shapewright.dims import Size, bounds
from shapewright.ir.nodes import Node
from shapewright.ir.tensor import Tensor

_MOST_SHIFTS = 8


def window_vjp(node: Node, g: Node) -> Node:
    """Each element sums the cotangents of the taps that read it."""
    axis, taps, stride, dilation = (node.attrs[k] for k in ("axis", "size", "stride", "dilation"))
    length = node.operands[0].shape[axis]
    windows = Tensor(g).moveaxis(axis, -2)
    if dilation == 1 and isinstance(taps, int) and taps <= stride * _MOST_SHIFTS:
        total = _by_shifts(windows, taps, stride)
    else:
        total = _by_skewing(windows, stride, dilation, length + stride)
    # Fewer than a stride of the last elements may lie beyond every window.
    spare = max(bounds(length - total.shape[-1])[1], 0)
    return total.pad({-1: (0, min(spare, stride))}).slice(-1, 0, length).moveaxis(-1, axis).node


def _by_shifts(windows: Tensor, taps: int, stride: int) -> Tensor:
    """The same stride-long piece of every window tiles the axis, so add one shifted copy a piece.

    Windows that do not overlap have one piece, and need no arithmetic.
    """
    pieces = -(-taps // stride)
    whole = windows.pad({-1: (0, pieces * stride - taps)})
    shifted = (
        whole.slice(-1, piece * stride, stride).pad({-2: (piece, pieces - 1 - piece)})
        for piece in range(pieces)
    )
    return functools.reduce(operator.add, shifted).flatten(-2)


def _by_skewing(windows: Tensor, stride: int, dilation: int, width: Size) -> Tensor:
    """Spread the windows out to their places, one row for each tap, and add the rows."""
    count, taps = windows.shape[-2:]
    rows = windows.transpose(-2, -1).unsqueeze(-1).pad({-1: (0, stride - 1)}).flatten(-2)
    # Reading rows of `width + dilation` as rows of `width` moves row t along by t * dilation.
    flat = rows.pad({-1: (0, width + dilation - count * stride)}).flatten(-2)
    return flat.slice(-1, 0, taps * width).unflatten(-1, (taps, width)).sum(-2)
