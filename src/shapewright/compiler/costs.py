"""What work costs, for the passes that must choose.

Costs are in slots, as in `tuning`. None depends on the number of threads, so that no result does.
"""

from __future__ import annotations

import functools
import math

from shapewright import dims
from shapewright.compiler.kernels.kernel import Reduction
from shapewright.compiler.options import Options
from shapewright.ir.nodes import DType


def barrier(threads: int, options: Options) -> float:
    """The caller deals a step to a team and hears back, which takes longer the larger it is."""
    return options.tuning.barrier * math.log2(threads)


def most_rows(vectors: int, options: Options, reduction: Reduction | None = None) -> int:
    """The tallest tile of that width which fits the registers."""
    if reduction and (dot := reduction.dot):
        each = dot.instruction.operand_registers
        # Widening a row costs more than spilling scaled sums, which each block touches once.
        is_scaled = reduction.scaled is not None and each == 1
        # Flipped zeros and the mask for nibbles each take one, and so does a scaled sum.
        spare = dot.instruction.spare_registers + (dot.flips_rows or dot.flips_panel) + is_scaled
        room = options.target.registers - spare - each * (vectors + 1)
        sums = vectors * (1 + is_scaled) + dot.flips_panel
        return min(options.tuning.max_tile_rows, max(1, room // sums - dot.flips_rows))
    # An unfused multiply needs a register for its product, beside the one for the broadcast.
    registers = options.target.registers - (1 if options.reassociates else 2)
    return min(options.tuning.max_tile_rows, max(1, registers // vectors - 1))


def tile_widths(vectors: int, options: Options) -> range:
    """Those to choose from, for a result that is so many vectors wide."""
    return range(1, min(vectors, options.tuning.max_tile_vectors) + 1)


@functools.cache
def tiled_step(
    rows: int, vectors: int, height: int, width: int, options: Options, is_narrow: bool = False
) -> float:
    """One step of a contraction's sum, over `rows` by `vectors`, in tiles of that shape.

    `is_narrow` says that the panel's elements are narrower than the sums.
    """
    tuning = options.tuning
    wait = tuning.narrow_panel_wait if is_narrow else tuning.panel_wait
    from_l2 = options.target.vector_bytes * tuning.l2_byte
    # Where the order is free, a small tile splits its sums.
    latency = tuning.latency / 3 if options.reassociates else tuning.latency

    def tile(h: int, w: int) -> float:
        return max(h * w, h + w, latency, w * from_l2) + tuning.tile_load * (h + w * from_l2 * wait)

    return sum(
        m * n * tile(h, w) for h, m in _pieces(rows, height) for w, n in _pieces(vectors, width)
    )


@functools.cache
def best_step(rows: int, columns: int, options: Options, width: int | None = None) -> float:
    """`tiled_step` with the best tile for floats."""
    vectors = dims.ceil_div(columns, options.lanes(DType.F32))
    return min(
        tiled_step(rows, vectors, height, each, options)
        for each in ([width] if width else tile_widths(vectors, options))
        for height in range(1, min(most_rows(each, options), options.tuning.max_row_pointers) + 1)
    )


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    """The sizes that `total` is cut into, each with its count."""
    return [(size, total // size)] + ([(total % size, 1)] if total % size else [])
