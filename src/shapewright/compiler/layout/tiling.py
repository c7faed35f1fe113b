"""Sorts a contraction's axes into rows, columns and batch, and picks its register tile.

Costs are in slots: the time in which the machine can start one vector multiply-add.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from shapewright import dims
from shapewright.compiler.kernels.formulas import Element
from shapewright.compiler.kernels.kernel import Axes, Kernel, Tiling, extent, volume
from shapewright.compiler.layout.vector_axis import Stride
from shapewright.compiler.options import Options
from shapewright.dims import Symbol

_MIN_MULTIPLY_ADDS = 256  # A smaller product does not repay its packing.
_LATENCY = 8  # Two units of four cycles: fewer accumulators than this wait for each other.
_L2_BYTES_PER_SLOT = 12
_LOAD = 0.3  # Loads run beside multiply-adds, but not for free.
_LANE_BY_LANE = 3.0
_MAX_ROWS = 14
_MAX_VECTORS = 8
# Rows a multiple of a page apart share one set of L1, which has at least eight ways.
_PAGE_BYTES = 4096
_MAX_ALIASED_ROWS = 6
# A panel that is used this few times, or spans this little, is read where it lies.
_FEW_TILES = 3
_SMALL_PANEL_BYTES = 32 * 1024


class Candidate(NamedTuple):
    cost: float
    rows: Element
    panel: Element
    tiling: Tiling


def exclusive_axes(kernel: Kernel, operand: Element, other: Element) -> Axes:
    return tuple(a for a in kernel.axes if a in operand.symbols and a not in other.symbols)


def is_constant(kernel: Kernel, element: Element) -> bool:
    """Whether every value that the kernel reads here is known at load."""
    return element.buffer.role.is_constant and element.symbols <= {
        *kernel.axes,
        *kernel.reduction_axes,
    }


def choose_operands(kernel: Kernel, stride: Stride, options: Options) -> Candidate | None:
    """The cheapest way to run a contraction; None if nothing would be reused, or it is not one."""
    work = volume(kernel.axes + kernel.reduction_axes)
    if kernel.factors is None or not kernel.reduction_axes or work < _MIN_MULTIPLY_ADDS:
        return None
    if options.is_plain:
        return None
    candidates = [
        best_tile(kernel, rows, panel, columns, stride, options)
        for rows, panel in itertools.permutations(kernel.factors)
        if exclusive_axes(kernel, rows, panel) or is_constant(kernel, panel)
        for columns in exclusive_axes(kernel, panel, rows)
    ]
    return min(candidates, key=lambda candidate: candidate.cost, default=None)


def best_tile(
    kernel: Kernel, rows: Element, panel: Element, columns: Symbol, stride: Stride, options: Options
) -> Candidate:
    """The cheapest register tile, given each operand's part and the axis along the lanes."""
    lanes, depth = options.lanes(panel.dtype), volume(kernel.reduction_axes)
    row_axes = exclusive_axes(kernel, rows, panel)
    vectors = dims.ceil_div(extent(columns), lanes)
    # An unfused multiply needs a register for its product, beside the one for the broadcast.
    registers = options.target.registers - (1 if options.fast else 2)
    from_l2 = options.target.vector_bytes / _L2_BYTES_PER_SLOT

    def step_cost(height: int, width: int) -> float:
        busy = max(height * width, height + width, _LATENCY, width * from_l2)
        return busy + _LOAD * (height + width * from_l2 / 2)

    def tiles() -> Iterator[tuple[float, int, dict[Symbol, int]]]:
        for width in range(1, min(vectors, _MAX_VECTORS) + 1):
            most = min(_MAX_ROWS, max(1, registers // width - 1))
            for shape, heights in _row_tiles(rows, row_axes, most, stride):
                widths = _pieces(vectors, width)
                yield (
                    sum(m * n * step_cost(h, w) for h, m in heights for w, n in widths),
                    width,
                    shape,
                )

    step, width, shape = min(tiles(), key=lambda tile: tile[0])
    cost = step * depth * volume(kernel.axes) / volume((columns, *row_axes))

    adjacent = stride(panel, columns) == 1
    packed = is_constant(kernel, panel)
    if not packed:
        span = sum(extent(k) * abs(stride(panel, k) or 0) for k in kernel.reduction_axes)
        reuse = volume(row_axes) / math.prod(shape.values())
        in_cache = reuse <= _FEW_TILES or span * panel.dtype.itemsize <= _SMALL_PANEL_BYTES
        packed = not (adjacent and in_cache)
        elements = depth * volume(kernel.axes) / volume(row_axes)
        cost *= 1.15  # Its vectors may straddle cache lines, and the result's channels are apart.
        cost += packed * elements * (8 / lanes if adjacent else _LANE_BY_LANE)
    in_epilogue = [read for read in kernel.reads if read is not rows and read is not panel]
    scattered = sum(stride(e, columns) not in (0, 1) for e in (kernel.target, *in_epilogue))
    cost += scattered * volume(kernel.axes) * _LANE_BY_LANE
    return Candidate(cost, rows, panel, Tiling(columns, width, shape, packed))


def _row_tiles(
    rows: Element, axes: Axes, most: int, stride: Stride
) -> Iterator[tuple[dict[Symbol, int], list[tuple[int, int]]]]:
    """Each box of at most `most` rows, with the heights of the tiles and how many have each.

    A box takes whole axes, nearest in memory first, and then part of one more.
    """
    yield {}, [(1, volume(axes))]
    whole: dict[Symbol, int] = {}
    for axis in sorted(axes, key=lambda axis: abs(stride(rows, axis) or 0)):
        if (stride(rows, axis) or 1) * rows.dtype.itemsize % _PAGE_BYTES == 0:
            most = min(most, _MAX_ALIASED_ROWS)
        inner = volume(whole)
        others = volume(axes) // (inner * extent(axis))
        for size in range(2, min(extent(axis), most // inner) + 1):
            pieces = _pieces(extent(axis), size)
            yield {**whole, axis: size}, [(inner * part, others * count) for part, count in pieces]
        whole[axis] = extent(axis)


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    """The sizes that `total` is cut into, each with its count."""
    return [(size, total // size)] + ([(total % size, 1)] if total % size else [])
