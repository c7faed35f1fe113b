"""Picks the axis that a kernel other than a contraction runs along the lanes."""

from __future__ import annotations

from collections.abc import Iterable

from shapewright import dims
from shapewright.compiler.kernels.formulas import Element, Formula, Lookup, parts
from shapewright.compiler.kernels.kernel import Kernel, usual
from shapewright.compiler.layout.strides import Stride
from shapewright.compiler.options import Options
from shapewright.dims import Symbol
from shapewright.ir.nodes import Op


def choose_vector_axis(kernel: Kernel, stride: Stride, options: Options) -> Symbol | None:
    """The axis that needs the fewest instructions for each element of the result."""
    reduction, lanes = kernel.reduction, options.lanes(kernel.value_dtype)
    candidates = [axis for axis in kernel.axes if axis not in kernel.unrolled]
    if reduction and (
        options.reassociates or reduction.op is Op.MAX or not reduction.term.dtype.is_float
    ):
        candidates += reduction.axes
    result = parts([kernel.target, kernel.value])
    term = parts([reduction.term] if reduction else [])

    def instructions(formulas: Iterable[Formula], axis: Symbol) -> float:
        per_element = dims.ceil_div(usual(axis), lanes) / usual(axis)
        total = 0.0
        for formula in formulas:
            if isinstance(formula, Element):
                step, is_read = stride(formula, axis), formula is not kernel.target
                if step == 1 or (is_read and step is not None and abs(step) <= 2):
                    total += per_element * (1 if step in (0, 1) else 3)
                elif not is_read and pairing_axis(kernel, axis, stride):
                    total += per_element * 3
                elif is_read and transposing_axis(kernel, formula, axis, stride, lanes):
                    total += per_element * options.tuning.transposed_load
                else:
                    total += options.tuning.lane_move * (1 if is_read else usual(*kernel.unrolled))
            elif isinstance(formula, Lookup) and _varies(formula.position, axis):
                total += 4 * options.tuning.lane_move
            else:
                total += per_element
        return total

    def cost(axis: Symbol) -> float:
        folding = usual(*kernel.reduction_axes) * instructions(term, axis)
        if axis in kernel.reduction_axes:
            return folding + options.tuning.horizontal_fold + len(result)
        return folding + instructions(result, axis)

    return min(reversed(candidates), key=cost, default=None) if lanes > 1 else None


def pairing_axis(kernel: Kernel, along: Symbol, stride: Stride) -> Symbol | None:
    """The axis of two points whose results alternate, if `along` skips every other element."""
    pairs = (a for a in kernel.axes if a.last == 1 and stride(kernel.target, a) == 1)
    return next(pairs, None) if stride(kernel.target, along) == 2 and not kernel.unrolled else None


def transposing_axis(
    kernel: Kernel, read: Element, along: Symbol, stride: Stride, lanes: int
) -> Symbol | None:
    """The axis on which to load squares of `read` whole, to be turned to lie `along` the lanes."""
    step = stride(read, along)
    if (
        kernel.reduction
        or kernel.unrolled
        or step is None
        or abs(step) <= 2
        or usual(along) < lanes
    ):
        return None
    return next((a for a in kernel.axes if stride(read, a) == 1 and usual(a) >= lanes), None)


def _varies(formula: Formula, axis: Symbol) -> bool:
    return any(isinstance(part, Element) and axis in part.symbols for part in parts([formula]))
