"""Reshapes a kernel's loops so that its indices become affine and its inner loops long."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from shapewright import dims
from shapewright.compiler.kernels.formulas import Choice
from shapewright.compiler.kernels.kernel import Axes, Kernel, axis, extent, volume
from shapewright.dims import Clamp, Expr, Size, Symbol

# Below this many tests a kernel is quicker as it is than as several.
_MIN_TESTS_TO_CUT = 2048
_MAX_PIECES = 64


def split_axes(kernel: Kernel) -> Kernel:
    """Split each axis that a reshape divides into two, so that the division disappears."""
    while split := next(_splits(kernel.sizes, {*kernel.axes, *kernel.reduction_axes}), None):
        whole, factor = split
        outer, inner = (
            axis(f"{whole.name}_0", extent(whole) // factor),
            axis(f"{whole.name}_1", factor),
        )
        kernel = kernel.rewritten({whole: outer.expr * factor + inner.expr})
    return kernel


def _splits(sizes: Sequence[Size], axes: set[Symbol]) -> Iterator[tuple[Symbol, int]]:
    for size in sizes:
        for atom in itertools.chain(*size.terms) if isinstance(size, Expr) else ():
            if isinstance(atom, Symbol):
                continue
            yield from _splits([atom[0]], axes)
            if isinstance(atom, Clamp):
                continue
            for symbol in sorted(dims.symbols_of(atom.dividend) & axes):
                step = dims.coefficient(atom.dividend, symbol)
                factor = atom.divisor // math.gcd(atom.divisor, step or 0)
                if 1 < factor < extent(symbol) and extent(symbol) % factor == 0:
                    yield symbol, factor


def cut_into_pieces(kernel: Kernel) -> list[Kernel]:
    """Cut the loops where a pad or a join begins and ends, so that most pieces need no test.

    The largest piece comes first.
    """
    choices = [formula for formula in kernel.formulas if isinstance(formula, Choice)]
    if len(choices) * volume(kernel.axes + kernel.reduction_axes) < _MIN_TESTS_TO_CUT:
        return [kernel]
    cuts: dict[Symbol, set[int]] = defaultdict(set)
    for choice in choices:
        moving = [a for a in kernel.axes if a in dims.symbols_of(choice.position)]
        if len(moving) == 1 and moving[0] not in kernel.unrolled:
            cuts[moving[0]].update(_turning_points(choice, moving[0]))
    pieces = [kernel]
    for along, points in sorted(cuts.items(), key=lambda cut: -len(cut[1])):
        ends = [0, *sorted(p for p in points if 0 < p < extent(along)), extent(along)]
        if len(pieces) == 1 or len(pieces) * (len(ends) - 1) <= _MAX_PIECES:
            pieces = [_part(p, along, *span) for p in pieces for span in itertools.pairwise(ends)]
    return sorted(pieces, key=lambda piece: -volume(piece.axes))


def _turning_points(choice: Choice, along: Symbol) -> Iterator[int]:
    """Where the choice first can, and first must, differ from what it is at the axis's start."""
    step = dims.coefficient(choice.position, along)
    if step:
        for rest in dims.bounds(choice.position - along.expr * step):
            gap = choice.limit - rest
            yield dims.ceil_div(gap, step) if step > 0 else gap // step + 1


def _part(kernel: Kernel, along: Symbol, start: int, stop: int) -> Kernel:
    offset = axis(along.name, stop - start).expr if stop - start > 1 else 0
    return kernel.rewritten({along: start + offset})


def merge_axes(kernel: Kernel, axes: Axes, sizes: Sequence[Size] | None = None) -> Kernel:
    """Merge neighbours among `axes` that step through all of `sizes` as one axis would."""
    sizes = kernel.sizes if sizes is None else sizes
    runs = [[symbol] for symbol in axes[:1]]
    for outer, inner in itertools.pairwise(axes):
        steps = ((dims.coefficient(size, outer), dims.coefficient(size, inner)) for size in sizes)
        if all(b is not None and a == b * extent(inner) for a, b in steps):
            runs[-1].append(inner)
        else:
            runs.append([inner])
    values: dict[Symbol, Size] = {}
    for run in runs:
        merged = axis(run[0].name, volume(run)).expr
        for position, symbol in enumerate(run if len(run) > 1 else ()):
            values[symbol] = merged // volume(run[position + 1 :]) % extent(symbol)
    return kernel.rewritten(values) if values else kernel
