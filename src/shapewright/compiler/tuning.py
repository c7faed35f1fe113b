"""The measured numbers of the cost model and the schedules, each with its reason.

Costs are in slots: the time in which a core can start one vector multiply-add, or half a cycle.
A `Target` has the facts of a machine; these say what the compiler makes of them.
"""

from __future__ import annotations

from dataclasses import dataclass

from shapewright.runtime.target import KIB, TARGETS


@dataclass(frozen=True, slots=True)
class Tuning:
    # The slots to move one byte between a core and each level of memory.
    l1_byte: float = 1 / 40
    l2_byte: float = 1 / 12
    l3_byte: float = 1 / 6
    dram_byte: float = 1 / 2
    barrier: int = 3000  # slots for two threads, and as many again for each doubling
    latency: int = 8  # Two units of four cycles: fewer accumulators than this wait for each other.

    # The microkernel: a contraction's tile of sums in registers.
    max_tile_rows: int = 14
    max_tile_vectors: int = 8
    max_row_pointers: int = 8  # Rows that are unevenly spaced each need a register for an address.
    max_aliased_rows: int = 6  # Rows a page apart use one set of L1, which has at least eight ways.
    tile_load: float = 0.3  # Loads run beside multiply-adds, but not for free.
    panel_wait: float = 0.5  # The fraction of a vector's trip from L2 that counts as such loads.
    narrow_panel_wait: float = 0.5  # Narrow elements take work to unpack, which tall tiles share.
    unrolled_multiply_adds: int = 24  # Enough to hide the loop's own instructions.
    free_rows: int = 96  # A tile is chosen for at least this many, if a call gives their number.
    many_rows: int = 512  # Among this many, the last few are not worth a tile of half the height.
    ragged_strip: float = 1.04  # A narrower last strip doubles the code, and divides unevenly.
    finished_vectors: int = 4  # An epilogue of more at once would spill the sums that still wait.
    whole_product_blocks: int = 10  # A sum of so many blocks stays whole, as 3x3x512 terms do.

    # Scatters that add in float64.
    narrow_scatter_indices: int = 2**16  # Usual batches skip it, as it takes 1.5 times as long.
    small_scatter_table: int = 2**15  # So many float64 elements stay in a core's cache.

    # Dot products of bytes.
    flipped_bytes: float = 1.2  # An operand of the wrong sign adds a row or a vector to the tile.

    # The choice of a contraction's operands.
    min_packed_multiply_adds: int = 256  # A smaller product does not repay its packing.
    unpacked_tiles: int = 3  # A panel that is used this few times is read where it lies.
    panel_fetch: int = 4  # slots for each vector of a panel
    scattered_element: float = 3.0  # slots to move one in or out of a vector on its own
    channels_apart: float = 1.15  # Later kernels pay for a result whose channels are not adjacent.
    dot_step: int = 3  # slots for each vector of a plain dot product
    dot_end: int = 20  # and to fold its lanes

    # Cache blocking. The next block needs room in L2 too.
    rows_in_l2: float = 0.35
    panel_in_l2: float = 0.25
    max_partial_bytes: int = 96 * KIB  # A chunk's sums wait on the stack between blocks.

    # Prefetching.
    lead_bytes: int = 2048  # What a core streams while it waits for one line, and some more.
    streams: int = 1  # How many pages of a panel that is read once are fetched side by side.
    far_bytes: int = 2048  # A core does not foresee strides from this length on.
    lead_steps: int = 8  # Rows that far apart are fetched this many steps ahead.

    # Sweeps. Their costs are in instructions.
    chains: int = 4  # Independent folds in flight, to hide the latency of each.
    unrolled_operations: int = 240  # A fold's loop body may grow to this.
    whole_sum_blocks: int = 3  # A sum of so many blocks stays whole, as a layer norm's does.
    square_at_load: int = 8  # Packing waits for memory, and wider squares only keep LLVM busy.
    lane_move: float = 1.5  # to move one element in or out of a vector
    horizontal_fold: float = 8.0  # to fold a vector's lanes
    transposed_load: float = 5.0  # for each vector of a square that is turned

    # Split-K.
    min_split_terms: int = 48 * KIB  # Less work than this is not worth a second step.
    parts_per_core: int = 4  # Spare parts let a core that runs ahead steal work.
    few_parts: int = 8  # More are made only if each has a chunk's worth of work.
    min_shrinkage: int = 8  # The operands must be this many times larger than the partial results.
    tlb_pages: int = 2048  # A product that meets a new page with each term outruns the TLB here.
    min_shrinkage_for_tlb: int = 2  # Parts that fit the TLB are half as fast again.
    split_weights_cores: int = 4  # With fewer cores, strips of columns give each enough to do.
    split_weights_time: float = 0.9  # The fraction of its time that a split product may keep.
    min_part_depth: int = 128  # It bounds what partial results cost a call with many more rows.

    # Winograd.
    transform_vector: float = 5.0  # slots for each vector and axis of an operand, beside traffic
    transform_trips: int = 3  # through L3 for each element: fetched to be written, evicted, read
    winograd_time: float = 0.85  # The fraction of the direct time under which it is trusted to pay.
    row_growth: int = 4  # Run-time sizes may well bring this many times the typical rows.

    # Bands.
    max_band_kernels: int = 12  # A transformer block's longest useful chain is shorter.
    band_blocks: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 384)
    min_band_gain: float = 0.02  # A smaller estimate is within the model's error.
    ragged_band: float = 0.01  # A short last slice doubles the code.
    kernel_entry: int = 60  # slots to start a kernel's loops
    hidden_traffic: float = 0.7  # The fraction of a contraction's that its arithmetic hides.
    band_in_l2: float = 0.6  # The rest of L2 goes to what streams through.
    min_grown_size: int = 16  # A slicing must also suit a free size that grows to this.
    rows_of_a_cache: int = 24  # With so many queries, keys that come from L3 keep a core busy.
    diagonal: int = 24  # Strips and vectors round each row of a triangle up by about this much.
    min_run_bytes: int = 256  # Shorter runs defeat prefetchers, and put two threads on one line.


TUNINGS = dict.fromkeys(TARGETS, Tuning()) | {
    "avx512": Tuning(
        streams=8,  # Two Ice Lake cores then read 32 GB/s, against 24 with one.
        panel_wait=0.19,  # As a scalar's load. Tiles of 6 by 4 beat 13 by 2 by up to a fifth.
    ),
}
"""By the target's name. The defaults were measured with AVX2."""
