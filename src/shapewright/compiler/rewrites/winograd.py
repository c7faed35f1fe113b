"""Winograd's minimal filtering, for any contraction in which one operand slides past the other.

`m` outputs of `r` taps take `m + r - 1` products in place of `m * r`. Both operands are evaluated
as polynomials at that many points, the values are contracted point by point, and the result is
interpolated. A weight's gradient is the same thing with few outputs and many taps.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shapewright import dims
from shapewright.compiler import costs
from shapewright.compiler.kernels.axes import split_axes
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Element,
    Formula,
    Rewriter,
    Role,
    Total,
    apply,
    select,
)
from shapewright.compiler.kernels.kernel import (
    Axes,
    Kernel,
    KernelProgram,
    axis,
    extent,
    kernels_in,
    position_on,
    usual,
    volume,
)
from shapewright.compiler.kernels.repeats import Rewrites
from shapewright.compiler.layout.tiling import exclusive_axes, is_constant
from shapewright.compiler.options import Options
from shapewright.compiler.rewrites import polynomials
from shapewright.compiler.rewrites.causality import Window, causal_windows
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import DType, Op

# Rounding errors grow quickly with the number of points, and multiply across axes.
_MAX_POINTS = {1: 8, 2: 6}

_Pair = tuple[Symbol, Symbol, int]  # an output, a tap and their dilation


class _Slide(NamedTuple):
    """An index `output + dilation * tap`, done in tiles of `m` outputs and `r` taps.

    A tile's outputs lie `dilation` apart, like its taps, so that many tiles interleave.
    """

    output: Symbol
    tap: Symbol
    dilation: int
    m: int
    r: int

    @property
    def point(self) -> Symbol:
        return axis(f"{self.output.name}_p", self.m + self.r - 1)

    @property
    def outputs(self) -> Symbol:
        spans = dims.ceil_div(extent(self.output), self.m * self.dilation)
        return axis(f"{self.output.name}_t", spans * self.dilation)

    @property
    def first_output(self) -> Size:
        tile = position_on(self.outputs)
        return tile // self.dilation * self.dilation * self.m + tile % self.dilation

    @property
    def fills_every_tile(self) -> bool:
        """Whether each has an output. An empty one would overwrite that of another."""
        rest = extent(self.output) % (self.m * self.dilation)
        return self.dilation == 1 or rest == 0 or dims.at_most(self.dilation, rest)

    def place(self, within: Size) -> Size:
        """The outputs of a ragged tile that lie past the end give way to the last that does not."""
        last, first = extent(self.output) - 1, self.first_output
        if self.dilation > 1:
            within = dims.clamp(within, 0, (last - first) // self.dilation)
        return dims.clamp(first + within * self.dilation, 0, last)

    @property
    def taps(self) -> Symbol:
        return axis(f"{self.tap.name}_t", extent(self.tap) // self.r)


def use_winograd(program: KernelProgram, options: Options) -> KernelProgram:
    if not options.numerics.mixes_neighbours or options.is_plain:
        return program
    causal = causal_windows(kernels_in(program.items))
    rewrites = Rewrites[Kernel]()

    def rewritten(kernel: Kernel) -> Sequence[Kernel]:
        if not kernel.factors:
            return [kernel]
        is_causal = tuple(
            (image.buffer, filters.buffer, dimension) in causal
            for image, filters in itertools.permutations(kernel.factors)
            for dimension in range(len(image.index))
        )
        rewrite = functools.partial(_rewrite, kernel, causal, options)
        return rewrites.of([kernel], rewrite, is_causal) or [kernel]

    return program.map(rewritten, nests=False)


def _rewrite(kernel: Kernel, causal: Container[Window], options: Options) -> Sequence[Kernel]:
    kernel = split_axes(kernel)
    if not (kernel.factors and kernel.reduction) or kernel.bindings:
        return ()
    # Weights are kept in bfloat16 to save memory, and transformed ones are float32.
    stored = {factor.dtype for factor in kernel.factors}
    if kernel.reduction.term.dtype is not DType.F32 or stored - {DType.F32, DType.F16}:
        return ()
    if kernel.target.buffer.role.is_constant:
        return ()
    own = {*kernel.axes, *kernel.reduction_axes}
    if any(s.last is not None and s not in own for f in kernel.factors for s in f.symbols):
        return ()  # It moves with a scan, outside of which nothing could be prepared.
    for image, filters in itertools.permutations(kernel.factors):
        pairs = list(_sliding_pairs(kernel, image, filters, causal))[-2:]
        if pairs and exclusive_axes(kernel, filters, image):
            cost = functools.partial(_cost, kernel, image, filters, options)
            is_fixed = isinstance(volume(kernel.axes), int)
            slides = _least_regret(
                list(_tilings(pairs)), cost, [1] if is_fixed else [1, options.tuning.row_growth]
            )
            if slides and cost(slides, 1) < options.tuning.winograd_time * cost((), 1):
                return _transformed(kernel, image, filters, slides)
    return ()


def _least_regret(
    tilings: Sequence[Sequence[_Slide]],
    cost: Callable[[Sequence[_Slide], int], float],
    growths: Sequence[int],
) -> Sequence[_Slide]:
    """The tiling that is never far from the best, whichever of those sizes a call has."""
    table = [[cost(slides, growth) for slides in tilings] for growth in growths]
    regrets = [[each / min(row) for each in row] for row in table]
    worst = [max(column) for column in zip(*regrets, strict=True)]
    return tilings[worst.index(min(worst))]


def _sliding_pairs(
    kernel: Kernel, image: Element, filters: Element, causal: Container[Window]
) -> Iterator[_Pair]:
    for dimension, index in enumerate(image.index):
        if (image.buffer, filters.buffer, dimension) in causal:
            continue  # A tile's first output takes in the inputs of its last.
        symbols = dims.symbols_of(index)
        outputs = [a for a in exclusive_axes(kernel, image, filters) if a in symbols]
        taps = [a for a in kernel.reduction_axes if a in symbols]
        elsewhere = [dims.symbols_of(other) for other in image.index if other is not index]
        if len(outputs) == len(taps) == 1 and all(s.isdisjoint(outputs + taps) for s in elsewhere):
            stride, dilation = (dims.coefficient(index, each) for each in outputs + taps)
            if stride == 1 and dilation and dilation > 0:
                yield outputs[0], taps[0], dilation


def _tilings(pairs: Sequence[_Pair]) -> Iterator[tuple[_Slide, ...]]:
    def tiles(output: Symbol, tap: Symbol, dilation: int, points: int) -> Iterator[_Slide]:
        for m, r in itertools.product(range(2, points), repeat=2):
            # Taps are never padded, and one of the two axes stays whole.
            fits = m + r - 1 <= points and extent(tap) % r == 0 and m <= usual(output)
            slide = _Slide(output, tap, dilation, m, r)
            if fits and (extent(tap) == r or extent(output) == m) and slide.fills_every_tile:
                yield slide

    for count in range(len(pairs) + 1):
        for chosen in itertools.combinations(pairs, count):
            yield from itertools.product(*(tiles(*pair, _MAX_POINTS[count]) for pair in chosen))


def _cost(
    kernel: Kernel,
    image: Element,
    filters: Element,
    options: Options,
    slides: Sequence[_Slide],
    growth: int,
) -> float:
    def count(axes: Axes) -> int:
        return usual(*_tiled(axes, slides))

    lanes, points = options.lanes(DType.F32), usual(*(slide.point for slide in slides))
    row_axes, column_axes = (
        exclusive_axes(kernel, *o) for o in ((image, filters), (filters, image))
    )
    rows, columns, depth = count(row_axes), usual(*column_axes), count(kernel.reduction_axes)
    rows *= growth
    batch = points * usual(*kernel.axes) // usual(*row_axes, *column_axes)
    arithmetic = costs.best_step(rows, columns, options) * batch * (depth + 2)
    filter_bytes = batch * depth * columns * DType.F32.itemsize
    is_prepared = is_constant(kernel, filters)
    is_far = is_prepared and filter_bytes > options.target.l2_bytes
    fetching = filter_bytes * options.tuning.dram_byte if is_far else 0
    total = max(arithmetic, fetching) + 0.2 * min(arithmetic, fetching)
    if not slides:
        return total
    slid = {each for slide in slides for each in slide[:2]}
    channels = max((usual(a) for a in image.symbols - slid if a.last is not None), default=1)
    vectors = batch * rows * depth / channels * dims.ceil_div(channels, lanes)
    vectors += batch * (rows + depth * (not is_prepared)) * dims.ceil_div(columns, lanes)
    # Two large operands cannot both stay in a band's cache.
    are_both_large = any(slide.taps.last != 0 for slide in slides)
    trips = options.tuning.transform_trips * (2 if are_both_large else 1)
    traffic = trips * options.target.vector_bytes * options.tuning.l3_byte
    return total + vectors * (options.tuning.transform_vector * len(slides) + traffic)


def _tiled(axes: Axes, slides: Sequence[_Slide]) -> Axes:
    tiles = {s.output: s.outputs for s in slides} | {s.tap: s.taps for s in slides}
    return tuple(each for each in (tiles.get(a, a) for a in axes) if each.last != 0)


def _transformed(
    kernel: Kernel, image: Element, filters: Element, slides: Sequence[_Slide]
) -> list[Kernel]:
    points = tuple(slide.point for slide in slides)
    axes, depth = _tiled(kernel.axes, slides), _tiled(kernel.reduction_axes, slides)

    def stored(role: Role, loops: Axes, value: Formula, unrolled: Axes = points) -> Kernel:
        # Groups go with the channels, inside the tiles, as they lie in the image.
        order = (*points, *sorted(loops, key=lambda each: each in filters.symbols))
        target = Element(
            Buffer(role, DType.F32, tuple(map(extent, order)), streams=len(points)),
            tuple(a.expr for a in order),
        )
        return Kernel(order, target, value, line=kernel.line, unrolled=unrolled)

    def used_by(element: Element) -> Axes:
        return _tiled(
            tuple(a for a in kernel.axes + kernel.reduction_axes if a in element.symbols), slides
        )

    def sample(element: Element, offsets: Sequence[int]) -> Formula:
        values: dict[Symbol, Size] = {}
        for slide, offset in zip(slides, offsets, strict=True):
            values[slide.output] = slide.first_output
            values[slide.tap] = position_on(slide.taps) * slide.r + offset
        index = [dims.substitute(size, values) for size in element.index]
        if element.buffer.role is not Role.SCRATCH:  # It has no halo for a ragged tile to reach.
            index = [
                dims.clamp(i, 0, n - 1) for i, n in zip(index, element.buffer.shape, strict=True)
            ]
        found = Element(element.buffer, tuple(index))
        return found if found.dtype is DType.F32 else Apply(Op.CAST, (found,), DType.F32)

    def product(offsets: Sequence[int]) -> Formula:
        return Rewriter(dict(zip(points, offsets, strict=True)))(products.target)

    sizes = [slide.m + slide.r - 1 for slide in slides]
    spread = _separable(
        points, sizes, lambda at: sample(image, at), [polynomials.spread] * len(slides)
    )
    images = stored(Role.SCRATCH, used_by(image), spread)
    steps = [functools.partial(polynomials.evaluate, count=size) for size in sizes]
    evaluated = _separable(points, [s.r for s in slides], lambda at: sample(filters, at), steps)
    role = Role.CONSTANT if is_constant(kernel, filters) else Role.SCRATCH
    weights = stored(role, used_by(filters), evaluated)
    assert kernel.reduction
    term = apply(Op.MUL, images.target, weights.target)
    products = replace(
        stored(Role.SCRATCH, axes, Total(DType.F32), ()),
        reduction=replace(kernel.reduction, axes=depth, term=term),
    )

    within = tuple(axis(f"{slide.output.name}_u", slide.m) for slide in slides)
    steps = [functools.partial(polynomials.interpolate, count=slide.m) for slide in slides]
    total = _separable(within, sizes, product, steps)
    places = {s.output: s.place(u.expr) for s, u in zip(slides, within, strict=True)}
    finish = replace(kernel, reduction=None).rewritten(
        places, lambda leaf: total if isinstance(leaf, Total) else leaf
    )
    return [weights, images, products, replace(finish, axes=(*axes, *within), unrolled=within)]


def _separable(
    axes: Axes,
    sizes: Sequence[int],
    source: Callable[[tuple[int, ...]], Formula],
    steps: Sequence[Callable[[Sequence[Formula]], Sequence[Formula]]],
) -> Formula:
    """Apply one linear step along each axis of a box of values, and index the result by `axes`."""

    @functools.cache
    def line(level: int, before: tuple[int, ...], after: tuple[int, ...]) -> Sequence[Formula]:
        return steps[level]([value(level, (*before, n, *after)) for n in range(sizes[level])])

    @functools.cache
    def value(level: int, at: tuple[int, ...]) -> Formula:
        return line(level - 1, at[: level - 1], at[level:])[at[level - 1]] if level else source(at)

    def chosen(at: tuple[int, ...]) -> Formula:
        if len(at) == len(axes):
            return value(len(axes), at)
        options = range(usual(axes[len(at)]))
        return select(
            axes[len(at)].expr, options, [functools.partial(chosen, (*at, n)) for n in options]
        )

    return chosen(())
