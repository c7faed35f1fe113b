"""Runs a chain of kernels slice by slice, so that what passes between them stays in cache.

Attention's scores, a norm's moments and a convolution's transformed tiles then exist only for one
slice at a time, in memory that belongs to the thread, and the chain needs one barrier in all.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shapewright import dims
from shapewright.compiler.bands.slicing import Chain, CommonAxis, Slicer, Slicing
from shapewright.compiler.kernels.formulas import Buffer, Element, Role
from shapewright.compiler.kernels.in_place import dependencies
from shapewright.compiler.kernels.kernel import (
    Band,
    Case,
    Item,
    Kernel,
    KernelProgram,
    axis,
    buffers_in,
    extent,
    kernels_in,
    position_on,
)
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.kernels.repeats import Rewrites
from shapewright.compiler.layout.strides import arrange
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol


def form_bands(
    program: KernelProgram, options: Options, late: Container[str] = ()
) -> KernelProgram:
    """No band spans the pause, which is before the first use of a port that is `late`."""
    if options.is_plain:
        return program
    items, layouts = program.items, dict(program.layouts)
    finder = _Finder(items, program.layouts, options)
    offers = [offer for start in range(len(items)) for offer in finder.offers_from(start)]
    ports = {port for port in (*program.inputs, *program.outputs) if port.name in late}
    pause = next((n for n, item in enumerate(items) if ports.intersection(buffers_in(item))), 0)
    offers = [each for each in offers if not each.numbers[0] < pause <= each.numbers[-1]]
    placed: dict[int, Item | None] = {}
    bands = Rewrites[Band](layouts)
    for slicing, numbers, chain in sorted(
        offers, key=lambda offer: offer.slicing.merit, reverse=True
    ):
        if placed.keys().isdisjoint(numbers):
            make = functools.partial(_band, chain, slicing, layouts)
            (band,) = bands.of(chain.kernels, make, id(slicing))
            placed |= {**dict.fromkeys(numbers), numbers[-1]: band}
            for buffer in chain.internal:
                del layouts[buffer]
    kept = (placed.get(number, item) for number, item in enumerate(items))
    return replace(program, items=tuple(filter(None, kept)), layouts=layouts)


class _Offer(NamedTuple):
    slicing: Slicing
    numbers: Sequence[int]  # of the chain's items
    chain: Chain


@dataclass(slots=True)
class _Prefix:
    """What is known of all chains that begin with kernels of certain forms, layouts and wiring."""

    common_axes: Sequence[CommonAxis]
    longer: dict[Hashable, _Prefix] = field(default_factory=dict)
    slicings: dict[Hashable, Slicing | None] = field(default_factory=dict)  # by what is internal


class _Finder:
    def __init__(self, items: Sequence[Item], layouts: Layouts, options: Options) -> None:
        self._most_weight_bytes = options.target.l2_bytes // 4
        self._items, self._layouts, self._tuning = items, layouts, options.tuning
        self._slicer = Slicer(list(kernels_in(items)), layouts, options)
        self._kernels = [self._kernel(number) for number in range(len(items))]
        self._root = _Prefix(())
        self._followers: dict[int, set[int]] = defaultdict(set)
        self._users: dict[Buffer, set[int]] = defaultdict(set)
        for number, earlier in enumerate(dependencies(items)):
            for other in earlier:
                self._followers[other].add(number)
            for buffer in buffers_in(items[number]):
                self._users[buffer].add(number)

    def offers_from(self, start: int) -> Iterator[_Offer]:
        """A chain grows by the first kernel that waits for it, so it can all run in that place."""
        prefix, waiting = self._root, {start}
        numbers: list[int] = []
        kernels: list[Kernel] = []
        wiring: dict[Buffer, int] = {}
        while (
            waiting
            and len(numbers) < self._tuning.max_band_kernels
            and (kernel := self._kernels[min(waiting)])
        ):
            wires = [(wiring.setdefault(b, len(wiring)), self._layouts[b]) for b in kernel.buffers]
            if (key := (kernel.form, *wires)) not in prefix.longer:
                prefix.longer[key] = _Prefix(_continued(prefix.common_axes, kernels, kernel))
            prefix = prefix.longer[key]
            if not prefix.common_axes:
                return
            numbers, kernels = [*numbers, min(waiting)], [*kernels, kernel]
            waiting = (waiting | self._followers[numbers[-1]]) - {numbers[-1]}
            if len(kernels) == 1:
                continue
            targets, inside = (each.target.buffer for each in kernels[:-1]), {*numbers}
            internal = {b for b in targets if b.role is Role.SCRATCH and self._users[b] <= inside}
            chain = Chain(kernels, prefix.common_axes, internal)
            if (which := frozenset(map(wiring.get, internal))) not in prefix.slicings:
                prefix.slicings[which] = self._slicer.best(chain)
            if slicing := prefix.slicings[which]:
                yield _Offer(slicing, numbers, chain)

    def _kernel(self, number: int) -> Kernel | None:
        item = self._items[number]
        if not isinstance(item, Kernel) or item.target.buffer.role.is_constant:
            return None
        # Each slice would fetch large weights again, and evict what the band means to keep.
        weights = [each.buffer for each in item.factors or () if each.buffer.role.is_constant]
        most = max(self._most_weight_bytes, item.target.buffer.typical_bytes // 2)
        return item if sum(each.typical_bytes for each in weights) <= most else None


def _continued(
    common_axes: Sequence[CommonAxis], kernels: Sequence[Kernel], kernel: Kernel
) -> list[CommonAxis]:
    if not kernels:
        return [(each,) for each in kernel.axes if each not in kernel.unrolled]
    return [(*t, a) for t in common_axes if (a := _continuation(t, kernels, kernel))]


def _continuation(common: CommonAxis, kernels: Sequence[Kernel], kernel: Kernel) -> Symbol | None:
    """The axis on which `kernel` touches just what the same point of `common` does."""
    found = {a for a in kernel.axes if a not in kernel.unrolled and extent(a) == extent(common[0])}
    for along, earlier in zip(common, kernels, strict=True):
        pairs = [(earlier.target, each) for each in (kernel.target, *kernel.reads)]
        pairs += [(each, kernel.target) for each in earlier.reads]
        for first, second in pairs:
            if first.buffer is second.buffer:
                at = _dimension(first, along)
                found &= {dims.as_symbol(second.index[at])} if at is not None else set()
    return min(found, default=None)


def _dimension(element: Element, along: Symbol) -> int | None:
    return element.index.index(along.expr) if along.expr in element.index else None


def _band(chain: Chain, slicing: Slicing, layouts: Layouts) -> list[Band]:
    """The last of the sliced axes is cut into blocks, and the others into single points."""
    common_axes, block = slicing.common_axes, slicing.block
    slices: dict[Buffer, tuple[Buffer, list[int]]] = {}
    for number, kernel in enumerate(chain.kernels):
        # A scatter writes its buffer twice: the zeros, then the sums.
        if (buffer := kernel.target.buffer) in chain.internal and buffer not in slices:
            cut = [kernel.target.index.index(common[number].expr) for common in common_axes]
            lengths = {**dict.fromkeys(cut, 1), cut[-1]: block}
            shape = tuple(lengths.get(at, length) for at, length in enumerate(buffer.shape))
            slices[buffer] = replace(buffer, role=Role.SLICE, shape=shape), cut
            whole = layouts[buffer]
            layouts[slices[buffer][0]] = arrange(slices[buffer][0], whole.order, whole.halo)

    length = extent(common_axes[-1][0])
    counters = [
        axis(f"t{number}", extent(common[0])) for number, common in enumerate(common_axes[:-1])
    ]
    blocks, full = axis("block", dims.ceil_div(length, block)), length // block

    def body(start: Size, count: Size) -> tuple[Kernel, ...]:
        spans = [*((counter.expr, 1) for counter in counters), (start, count)]
        return tuple(
            _sliced(kernel, [common[number] for common in common_axes], spans, slices)
            for number, kernel in enumerate(chain.kernels)
        )

    cases = []
    if full != 0:
        counter = axis("full", full)
        cases.append(Case(counter, blocks.expr, body(position_on(counter) * block, block)))
    if length != full * block:
        cases.append(
            Case(axis("rest", 1), blocks.expr - full, body(full * block, length - full * block))
        )
    return [Band((*counters, blocks), tuple(cases))]


def _sliced(
    kernel: Kernel,
    axes: Sequence[Symbol],
    spans: Sequence[tuple[Size, Size]],
    slices: Mapping[Buffer, tuple[Buffer, list[int]]],
) -> Kernel:
    inner = {a: axis(a.name, count) for a, (_, count) in zip(axes, spans, strict=True)}
    kept = {
        a: new for a, new in inner.items() if new.last != 0 or (kernel.strips and a == kernel.lanes)
    }
    values = {
        a: start + (kept[a].expr if a in kept else 0)
        for a, (start, _) in zip(axes, spans, strict=True)
    }

    def local(element: Element) -> Element:
        if element.buffer not in slices:
            return element
        buffer, cut = slices[element.buffer]
        starts = {at: start for at, (start, _) in zip(cut, spans, strict=True)}
        return Element(buffer, tuple(i - starts.get(at, 0) for at, i in enumerate(element.index)))

    def narrowed(old: Symbol | None) -> Symbol | None:
        return kept.get(old) if old in inner else old

    return replace(
        kernel.rewritten(values).with_elements(local),
        axes=tuple(filter(None, map(narrowed, kernel.axes))),
        lanes=narrowed(kernel.lanes),
    )
