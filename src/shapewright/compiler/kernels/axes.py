"""Reshapes a kernel's loops so that its indices become affine and its inner loops long."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from shapewright import dims
from shapewright.compiler.kernels.formulas import Choice
from shapewright.compiler.kernels.kernel import (
    Axes,
    Kernel,
    KernelProgram,
    axis,
    extent,
    position_on,
    split,
    usual,
    volume,
)
from shapewright.compiler.sizes import in_large_call
from shapewright.dims import Clamp, Expr, Size, Symbol

# Below this many tests a kernel is quicker as it is than as several.
_MIN_TESTS_TO_CUT = 2048
_MAX_PIECES = 64


def split_axes(kernel: Kernel, depth_only: bool = False) -> Kernel:
    """Split each axis that a reshape divides into two, so that the division disappears.

    With `depth_only` a contraction keeps its other axes, until it is known which are its columns.
    """

    def splittable() -> set[Symbol]:
        return {*kernel.reduction_axes, *(() if depth_only and kernel.factors else kernel.axes)}

    while found := next(_splits(kernel.sizes, splittable()), None):
        whole, factor = found
        outer, inner = split(whole, factor)
        kernel = kernel.rewritten({whole: outer.expr * factor + inner.expr})
    return kernel


def split_depths(program: KernelProgram) -> KernelProgram:
    return program.map(lambda kernel: [split_axes(kernel, depth_only=True)])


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
                if factor not in (1, extent(symbol)) and extent(symbol) % factor == 0:
                    yield symbol, factor


def cut_into_pieces(kernel: Kernel, most: int = _MAX_PIECES, always: bool = False) -> list[Kernel]:
    """Cut the loops where a pad or a join begins and ends, so that most pieces need no test.

    The largest piece comes first. Run-time sizes may leave a piece empty.
    """
    choices = [formula for formula in kernel.formulas if isinstance(formula, Choice)]
    tests = len(choices) * in_large_call(volume(kernel.axes + kernel.reduction_axes))
    if kernel.unrolled or (tests < _MIN_TESTS_TO_CUT and not always):
        return [kernel]
    cuts: dict[Symbol, list[Size]] = {}
    for choice in choices:
        if along := _deciding_axis(choice, kernel.axes):
            cuts.setdefault(along, []).extend(_turning_points(choice, along))
    pieces = [kernel]
    for along, points in sorted(cuts.items(), key=lambda cut: -len(cut[1])):
        spans = list(itertools.pairwise(_in_order(points, extent(along))))
        if len(pieces) == 1 or len(pieces) * len(spans) <= most:
            pieces = [_part(piece, along, *span) for piece in pieces for span in spans]
    if len(pieces) > 1:  # A cut can leave another axis to decide.
        each_most = most // len(pieces)
        pieces = [
            p
            for piece in pieces
            for p in ([piece] if each_most < 2 else cut_into_pieces(piece, each_most))
        ]
    return sorted(pieces, key=lambda piece: -usual(*piece.axes))


def join_pages(kernel: Kernel) -> Kernel:
    """Where a join tests `page * size + place`, make those one axis, to be cut anywhere."""
    for choice in (formula for formula in kernel.formulas if isinstance(formula, Choice)):
        steps = {a: step for a in kernel.axes if (step := dims.coefficient(choice.position, a))}
        for page, place in itertools.permutations(steps) if len(steps) == 2 else ():
            if steps[place] == 1 and (size := steps[page]) == extent(place):
                both = axis(page.name, extent(page) * size).expr
                return kernel.rewritten({page: both // size, place: both % size})
    return kernel


def _deciding_axis(choice: Choice, axes: Axes) -> Symbol | None:
    """The axis whose single step outweighs all that the kernel's other axes add to the position."""
    steps = {a: abs(dims.coefficient(choice.position, a) or 0) for a in axes}
    along = max(steps, key=steps.__getitem__, default=None)
    others = sum(step * a.high for a, step in steps.items() if a != along)
    return along if along and steps[along] > others else None


def _turning_points(choice: Choice, along: Symbol) -> Iterator[Size]:
    """Where the choice first can, and first must, differ from what it is at the axis's start."""
    step = dims.coefficient(choice.position, along)
    assert step
    for rest in dims.ends(choice.position - along.expr * step):
        gap = choice.limit - rest
        yield dims.ceil_div(gap, step) if step > 0 else gap // step + 1


def _in_order(points: Sequence[Size], length: Size) -> list[Size]:
    """0, those of the points that lie in order for every size, and `length`."""
    ends: list[Size] = [0]
    for point in sorted(points, key=dims.typical):
        is_new = point not in (ends[-1], length)
        if is_new and dims.at_most(ends[-1], point) and dims.at_most(point, length):
            ends.append(point)
    return [*ends, length]


def _part(kernel: Kernel, along: Symbol, start: Size, stop: Size) -> Kernel:
    return kernel.rewritten({along: start + position_on(axis(along.name, stop - start))})


def merge_axes(kernel: Kernel, axes: Axes) -> Kernel:
    """Merge neighbours among `axes` that step through every index as one axis would."""
    sizes = kernel.sizes
    runs = [[symbol] for symbol in axes[:1]]
    for outer, inner in itertools.pairwise(axes):
        steps = ((dims.slope(size, outer), dims.slope(size, inner)) for size in sizes)
        if all(b is not None and a == b * extent(inner) for a, b in steps):
            runs[-1].append(inner)
        else:
            runs.append([inner])
    values: dict[Symbol, Size] = {}
    for *outers, inner in runs:
        if outers:
            values |= dict.fromkeys(outers, 0)
            values[inner] = axis(inner.name, volume([*outers, inner])).expr
    return kernel.rewritten(values) if values else kernel
