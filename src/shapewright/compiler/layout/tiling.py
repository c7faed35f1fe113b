"""Sorts a contraction's axes into rows, columns and batch, and picks its register tile."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container
from typing import NamedTuple

from shapewright import dims
from shapewright.compiler import costs
from shapewright.compiler.kernels.formulas import Buffer, Element, Role
from shapewright.compiler.kernels.kernel import Axes, Kernel, Strips, extent, usual, volume
from shapewright.compiler.layout.strides import Stride, outermost_first
from shapewright.compiler.options import Options
from shapewright.dims import Symbol
from shapewright.runtime.memory import PAGE_BYTES
from shapewright.runtime.target import CACHE_LINE


class Candidate(NamedTuple):
    cost: float
    rows: Element
    panel: Element
    columns: Symbol
    strips: Strips


def exclusive_axes(kernel: Kernel, operand: Element, other: Element) -> Axes:
    return tuple(a for a in kernel.axes if a in operand.symbols and a not in other.symbols)


def is_constant(kernel: Kernel, element: Element) -> bool:
    """Whether every value that the kernel reads here is known at load."""
    fixed = {a for a in (*kernel.axes, *kernel.reduction_axes) if a.typical is None}
    return element.buffer.role.is_constant and element.symbols <= fixed


def packed_vectors(kernel: Kernel, panel: Element, columns: Symbol, options: Options) -> int:
    """The width of the strips in which a port already lies, as a cache's keys do; or else 0."""
    *outer, place = panel.index or (0,)
    width = panel.buffer.shape[-1] if outer else 0
    is_port = panel.buffer.role in (Role.INPUT, Role.OUTPUT)
    if not (is_port and width and isinstance(width, int)):
        return 0
    vectors, rest = divmod(width, options.lanes(kernel.value_dtype))
    strips = [size for size in outer if columns in dims.symbols_of(size)]
    is_packed = (strips, place) == ([columns.expr // width], columns.expr % width)
    return vectors if is_packed and not rest and vectors <= options.tuning.max_tile_vectors else 0


def choose_operands(
    kernel: Kernel,
    stride: Stride,
    parameters: Container[Buffer],
    repeats: Callable[[Element], int],
    options: Options,
) -> Candidate | None:
    """The cheapest way to run a contraction; None if nothing would be reused, or it is not one.

    `repeats` says how many runs of the kernel would use one packed copy of an operand.
    """
    if kernel.dot and kernel.factors:
        rows, panel = kernel.factors
        offers = (
            _candidate(kernel, rows, panel, columns, repeats(panel), stride, options)
            for columns in exclusive_axes(kernel, panel, rows)
        )
        found = min(offers, key=lambda offer: offer.cost)
        return found._replace(strips=Strips(found.strips.vectors, packed=True))
    work = volume(kernel.axes + kernel.reduction_axes)
    if (
        kernel.factors is None
        or not kernel.reduction_axes
        or dims.at_most(work, options.tuning.min_packed_multiply_adds)
    ):
        return None
    ways = [
        (rows, panel, columns)
        for rows, panel in itertools.permutations(kernel.factors)
        for columns in exclusive_axes(kernel, panel, rows)
    ]
    for rows, panel, columns in ways:
        if packed_vectors(kernel, panel, columns, options):
            return _candidate(kernel, rows, panel, columns, repeats(panel), stride, options)
    candidates = [
        _candidate(kernel, rows, panel, columns, repeats(panel), stride, options)
        for rows, panel, columns in ways
        if exclusive_axes(kernel, rows, panel) or is_constant(kernel, panel) or repeats(panel) > 1
    ]

    def cost(candidate: Candidate) -> float:
        # Columns from the weights leave the result's channels together, as later kernels want them.
        weights = candidate.panel.buffer
        is_weight = weights.role.is_constant or weights in parameters
        return candidate.cost * (1 if is_weight else options.tuning.channels_apart)

    best = min(candidates, key=cost, default=None)
    if best and options.reassociates and not best.panel.buffer.role.is_constant:
        return best if best.cost < _dot_products(kernel, stride, options) else None
    return best


def _dot_products(kernel: Kernel, stride: Stride, options: Options) -> float:
    """The cost of each result on its own, with the depth along the lanes and nothing packed."""
    assert kernel.factors
    for along in kernel.reduction_axes:
        if all(stride(factor, along) == 1 for factor in kernel.factors):
            vectors = dims.ceil_div(usual(along), options.lanes(kernel.value_dtype))
            steps = vectors * usual(*kernel.reduction_axes) / usual(along)
            return usual(*kernel.axes) * (steps * options.tuning.dot_step + options.tuning.dot_end)
    return float("inf")


def best_height(
    kernel: Kernel,
    rows: Element,
    axes: Axes,
    vectors: int,
    width: int,
    stride: Stride,
    options: Options,
) -> tuple[float, int]:
    """The cost of a step over all of `axes` and `vectors`, and the best height for that width."""
    is_narrow = any(each.dtype is not kernel.value_dtype for each in kernel.factors or ())
    is_narrow |= bool(kernel.reduction and kernel.reduction.dot)
    if not axes:
        return costs.tiled_step(1, vectors, 1, width, options, is_narrow), 1
    inner = outermost_first(axes, rows, stride)[-1]
    step, most = stride(rows, inner), costs.most_rows(width, options, kernel.reduction)
    if (step or 1) * rows.dtype.itemsize % PAGE_BYTES == 0:
        most = min(most, options.tuning.max_aliased_rows)
    is_fixed, limit = isinstance(volume(axes), int), dims.bounds(volume(axes))[1]
    count = max(usual(*axes), min(limit, options.tuning.free_rows))

    def cost(height: int) -> float:
        total = costs.tiled_step(count, vectors, height, width, options, is_narrow)
        total = total * usual(*axes) / count
        if is_fixed and (len(axes) == 1 or extent(inner) % height == 0):
            return total
        return total * 1.02 if height <= options.tuning.max_row_pointers else float("inf")

    return min((cost(height), height) for height in range(1, min(most, limit) + 1))


def _candidate(
    kernel: Kernel,
    rows: Element,
    panel: Element,
    columns: Symbol,
    repeats: int,
    stride: Stride,
    options: Options,
) -> Candidate:
    lanes, depth = options.lanes(kernel.value_dtype), usual(*kernel.reduction_axes)
    row_axes = exclusive_axes(kernel, rows, panel)
    vectors = dims.ceil_div(usual(columns), lanes)
    given = packed_vectors(kernel, panel, columns, options)

    def best_tile(width: int) -> tuple[float, int, int]:
        cost, height = best_height(kernel, rows, row_axes, vectors, width, stride, options)
        if kernel.dot and kernel.target.dtype.itemsize == 1:
            # A narrow strip of bytes fetches a whole line for each part of one that it stores.
            line = max(CACHE_LINE, width * lanes)
            cost += usual(*row_axes) * vectors / width * line * options.tuning.l3_byte / depth
        return cost * (options.tuning.ragged_strip if vectors % width else 1), height, width

    widths = [given] if given else costs.tile_widths(vectors, options)
    step, height, width = min(map(best_tile, widths))
    cost = step * depth * usual(*kernel.axes) / usual(columns, *row_axes)

    packed = bool(given) or is_constant(kernel, panel)
    if not packed:
        steps = [stride(panel, k) for k in kernel.reduction_axes]
        span = sum(
            usual(k) * abs(s or 0) for k, s in zip(kernel.reduction_axes, steps, strict=True)
        )
        uses = usual(*row_axes) * repeats
        is_near = uses <= options.tuning.unpacked_tiles * height or (
            span * panel.dtype.itemsize <= options.target.l2_bytes // 2
        )
        adjacent = stride(panel, columns) == 1
        packed = not (adjacent and is_near and isinstance(extent(columns), int))
        # The slots to pack one element: copied in vectors, turned in squares, or moved alone.
        alone = 2 * options.tuning.scattered_element
        each = 12 / lanes if adjacent else 24 / lanes if 1 in steps else alone
        cost += packed * each * depth * usual(*kernel.axes) / uses
    in_epilogue = [read for read in kernel.reads if read is not rows and read is not panel]
    scattered = sum(stride(e, columns) not in (0, 1) for e in (kernel.target, *in_epilogue))
    cost += scattered * usual(*kernel.axes) * options.tuning.scattered_element
    return Candidate(cost, rows, panel, columns, Strips(width, packed))
