"""Deals the steps of a scan without carries out to threads, each of which runs whole steps.

Such a scan becomes one band, with whatever scans lie inside it. What a step computes for itself
stays in the thread's own memory, and the steps need one barrier in all.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from shapewright.compiler.bands.branching import branched, has_condition
from shapewright.compiler.kernels.formulas import Buffer, Element, Role
from shapewright.compiler.kernels.in_place import reads_elsewhere
from shapewright.compiler.kernels.kernel import (
    Axes,
    Band,
    Case,
    Item,
    Kernel,
    KernelProgram,
    Scan,
    axis,
    buffers_in,
    extent,
    kernels_in,
    position_on,
    usual,
)
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol


def find_parallel_scans(program: KernelProgram, options: Options) -> KernelProgram:
    """Mark those scans. Layouts are then chosen for one thread, so this does not ask how many."""
    if options.is_plain or not any(isinstance(item, Scan) for item in program.items):
        return program
    readers = Counter(read.buffer for kernel in kernels_in(program.items) for read in kernel.reads)
    items = [_without_copied_stacks(item, readers) for item in program.items]
    own = _own_buffers(items)
    enough = min(options.target.cores, options.tuning.few_parts)

    def marked(item: Item) -> Item:
        if not isinstance(item, Scan):
            return item
        counters = [each.counter for each in _independent(item, own)]
        if counters and (usual(*counters) >= enough or has_condition(item)):
            return replace(item, is_parallel=True)
        return replace(item, body=tuple(map(marked, item.body)))

    return replace(program, items=tuple(map(marked, items)))


def form_tasks(program: KernelProgram) -> KernelProgram:
    if not any(isinstance(item, Scan) for item in program.items):
        return program
    own, layouts = _own_buffers(program.items), dict(program.layouts)

    def formed(item: Item) -> Item:
        if not isinstance(item, Scan):
            return item
        if item.is_parallel and not any(layouts[buffer].halo for buffer in own[item.counter]):
            return _band(_independent(item, own), own, layouts)
        return replace(item, body=tuple(map(formed, item.body)))

    return replace(program, items=tuple(map(formed, program.items)), layouts=layouts)


def _without_copied_stacks(item: Item, readers: Mapping[Buffer, int]) -> Item:
    """Let an inner scan write its stack where the outer one would copy it: a stack or a carry."""
    if not isinstance(item, Scan):
        return item
    body = [_without_copied_stacks(each, readers) for each in item.body]
    stacks = {buffer for each in body if isinstance(each, Scan) for buffer in _stacks(each)}
    copies = {
        each.value.buffer: each
        for each in body
        if isinstance(each, Kernel)
        and isinstance(each.value, Element)
        and not each.bindings
        and each.value.buffer in stacks
        and readers[each.value.buffer] == 1
        and (_stacks_whole(each, item) or _is_updated_by_element(each, body))
    }

    def in_outer(element: Element) -> Element:
        copy = copies.get(element.buffer)
        if not copy:
            return element
        return Element(copy.target.buffer, copy.target.index[: -len(element.index)] + element.index)

    def redirected(each: Item) -> Item:
        if isinstance(each, Kernel):
            return replace(each, target=in_outer(each.target))
        return replace(each, body=tuple(map(redirected, each.body)))

    kept = (each for each in body if each not in copies.values())
    return replace(item, body=tuple(map(redirected, kept) if copies else kept))


def _stacks_whole(copy: Kernel, scan: Scan) -> bool:
    (source,), target = copy.reads, copy.target
    is_whole = target.buffer.shape[1:] == source.buffer.shape
    return is_whole and target.index == (scan.counter.expr, *source.index)


def _is_updated_by_element(copy: Kernel, body: Sequence[Item]) -> bool:
    """Whether the copy replaces a carry, whose old elements each serve only to make the new one."""
    (source,), carry = copy.reads, copy.target.buffer
    if (carry.shape, copy.target.index) != (source.buffer.shape, source.index):
        return False
    others = (each for each in kernels_in(body) if each is not copy)
    match [each for each in others if {carry, source.buffer} & {*each.buffers}]:
        case [maker] if carry.role is Role.SCRATCH and maker.target.buffer is source.buffer:
            return not reads_elsewhere(maker, carry)
    return False


def _stacks(scan: Scan) -> set[Buffer]:
    """What each step writes its own entry of."""
    targets = (kernel.target for kernel in kernels_in(scan.body))
    return {each.buffer for each in targets if each.index[:1] == (scan.counter.expr,)}


def _own_buffers(items: Sequence[Item]) -> Mapping[Symbol, Set[Buffer]]:
    """For each scan's counter, the buffers that are not used outside it, and so outlive no step."""
    around: dict[Buffer, set[Symbol]] = {}

    def visit(block: Sequence[Item], counters: set[Symbol]) -> None:
        for item in block:
            if isinstance(item, Scan):
                visit(item.body, counters | {item.counter})
                continue
            for buffer in buffers_in(item):
                around[buffer] = around.get(buffer, counters) & counters

    visit(items, set())
    own: dict[Symbol, set[Buffer]] = defaultdict(set)
    for buffer, counters in around.items():
        for counter in counters if buffer.role is Role.SCRATCH else ():
            own[counter].add(buffer)
    return own


def _independent(scan: Scan, own: Mapping[Symbol, Set[Buffer]], level: int = 0) -> list[Scan]:
    """This scan and those that are all of its body, as far as no step waits for another."""
    written = (kernel.target for kernel in kernels_in(scan.body))
    if not all(
        each.buffer in own[scan.counter] or each.index[level : level + 1] == (scan.counter.expr,)
        for each in written
    ):
        return []
    match scan.body:
        case (Scan() as inner,):
            return [scan, *_independent(inner, own, level + 1)]
    return [scan]


def _band(nest: Sequence[Scan], own: Mapping[Symbol, Set[Buffer]], layouts: Layouts) -> Band:
    """The counters are named anew, so that equal layers share a routine."""
    slices = {buffer: replace(buffer, role=Role.SLICE) for buffer in own[nest[0].counter]}
    layouts |= {new: layouts.pop(old) for old, new in slices.items()}
    numbers = itertools.count()

    def renamed(counter: Symbol) -> Symbol:
        return axis(f"step{next(numbers)}", extent(counter))

    def local(element: Element) -> Element:
        return replace(element, buffer=slices.get(element.buffer, element.buffer))

    def steps(scan: Scan, values: Mapping[Symbol, Size]) -> tuple[Item, ...]:
        body = tuple(block(scan.body, values))
        return branched(body, {slices[buffer] for buffer in own[scan.counter]}, layouts)

    def block(items: Sequence[Item], values: Mapping[Symbol, Size]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Scan):
                counter = renamed(item.counter)
                yield Scan(counter, steps(item, {**values, item.counter: position_on(counter)}))
            else:
                assert isinstance(item, Kernel)
                yield item.rewritten(values).with_elements(local)

    counters: Axes = tuple(renamed(scan.counter) for scan in nest)
    last = renamed(nest[-1].counter)
    positions = map(position_on, (*counters[:-1], last))
    body = steps(nest[-1], dict(zip((scan.counter for scan in nest), positions, strict=True)))
    return Band(counters, (Case(last, counters[-1].expr, body),))
