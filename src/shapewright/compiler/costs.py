"""What work costs, for the passes that must choose.

Costs are in slots: the time in which a core can start one vector multiply-add, or half a cycle.
None depends on the number of threads, so that no result does.
"""

from __future__ import annotations

import functools
import math

from shapewright import dims
from shapewright.compiler.options import Options
from shapewright.ir.nodes import DType

# To move one byte between a core and each level of memory.
L1_BYTE = 1 / 40
L2_BYTE = 1 / 12
L3_BYTE = 1 / 6
DRAM_BYTE = 1 / 2
BARRIER = 3000  # for each core
PANEL_FETCH = 4  # for each vector of a contraction's panel
LANE_BY_LANE = 3.0  # for each element that is moved in or out of a vector on its own

LATENCY = 8  # Two units of four cycles: fewer accumulators than this wait for each other.
MAX_ROWS = 14
MAX_POINTERS = 8  # Rows that are not evenly spaced each need a register for their address.
MAX_VECTORS = 8
_LOAD = 0.3  # Loads run beside multiply-adds, but not for free.


def barrier(threads: int) -> float:
    """The caller deals a step to a team and hears back, which takes longer the larger it is."""
    return BARRIER * math.log2(threads)


def most_rows(vectors: int, options: Options) -> int:
    """The tallest tile of that width which fits the registers."""
    # An unfused multiply needs a register for its product, beside the one for the broadcast.
    registers = options.target.registers - (1 if options.reassociates else 2)
    return min(MAX_ROWS, max(1, registers // vectors - 1))


@functools.cache
def tiled_step(rows: int, vectors: int, height: int, width: int, options: Options) -> float:
    """One step of a contraction's sum, over `rows` by `vectors`, in tiles of that shape."""
    from_l2 = options.target.vector_bytes * L2_BYTE
    latency = LATENCY / 3 if options.reassociates else LATENCY  # A small tile may split its sums.
    return sum(
        m * n * (max(h * w, h + w, latency, w * from_l2) + _LOAD * (h + w * from_l2 / 2))
        for h, m in _pieces(rows, height)
        for w, n in _pieces(vectors, width)
    )


@functools.cache
def best_step(rows: int, columns: int, options: Options, width: int | None = None) -> float:
    """`tiled_step` with the best tile for floats."""
    vectors = dims.ceil_div(columns, options.lanes(DType.F32))
    return min(
        tiled_step(rows, vectors, height, each, options)
        for each in ([width] if width else range(1, min(vectors, MAX_VECTORS) + 1))
        for height in range(1, min(most_rows(each, options), MAX_POINTERS) + 1)
    )


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    """The sizes that `total` is cut into, each with its count."""
    return [(size, total // size)] + ([(total % size, 1)] if total % size else [])
