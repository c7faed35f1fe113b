"""Picks the axis that a kernel other than a contraction runs along the lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from shapewright import dims
from shapewright.compiler.kernels.formulas import Element, Formula, Lookup, parts
from shapewright.compiler.kernels.kernel import Kernel, extent, volume
from shapewright.compiler.options import Options
from shapewright.dims import Symbol
from shapewright.ir.nodes import Op

Stride = Callable[[Element, Symbol], int | None]
"""How far an element moves with each step of an axis, or None if irregularly."""

_LANE_BY_LANE = 1.5  # instructions to move one element in or out of a vector
_HORIZONTAL_FOLD = 8.0


def vector_lanes(kernel: Kernel, options: Options) -> int:
    return options.lanes((kernel.reduction.term if kernel.reduction else kernel.value).dtype)


def choose_vector_axis(kernel: Kernel, stride: Stride, options: Options) -> Symbol | None:
    """The axis that needs the fewest instructions for each element of the result."""
    reduction, lanes = kernel.reduction, vector_lanes(kernel, options)
    candidates = [axis for axis in kernel.axes if axis not in kernel.unrolled]
    if reduction and (options.fast or reduction.op is Op.MAX or not reduction.term.dtype.is_float):
        candidates += reduction.axes
    result = parts([kernel.target, kernel.value])
    term = parts([reduction.term] if reduction else [])

    def instructions(formulas: Iterable[Formula], axis: Symbol) -> float:
        share = dims.ceil_div(extent(axis), lanes) / extent(axis)
        total = 0.0
        for formula in formulas:
            if isinstance(formula, Element):
                step = stride(formula, axis)
                regular = step is not None and (
                    step == 1 or (formula is not kernel.target and abs(step) <= 2)
                )
                total += share * (1 if step in (0, 1) else 3) if regular else _LANE_BY_LANE
            elif isinstance(formula, Lookup) and _varies(formula.position, axis):
                total += 4 * _LANE_BY_LANE
            else:
                total += share
        return total

    def cost(axis: Symbol) -> float:
        folding = volume(kernel.reduction_axes) * instructions(term, axis)
        if axis in kernel.reduction_axes:
            return folding + _HORIZONTAL_FOLD + len(result)
        return folding + instructions(result, axis)

    return min(reversed(candidates), key=cost, default=None)


def _varies(formula: Formula, axis: Symbol) -> bool:
    return any(isinstance(part, Element) and axis in part.symbols for part in parts([formula]))
