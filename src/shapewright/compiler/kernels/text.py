"""Prints kernels. Two items with the same text, given the same names, have the same code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Choice,
    Constant,
    Element,
    Formula,
    Index,
    Lookup,
    operands_of,
)
from shapewright.compiler.kernels.kernel import (
    Axes,
    Band,
    Case,
    Dot,
    Item,
    Kernel,
    KernelProgram,
    Nest,
    buffers_in,
    extent,
    usual,
)
from shapewright.ir.nodes import Op


def format_item(item: Item, name: Callable[[Buffer], str]) -> str:
    return "\n".join(_lines(item, name))


def format_kernels(program: KernelProgram) -> str:
    """The buffers, with their layouts if they have any yet, and then the items."""
    buffers = dict.fromkeys(buffer for item in program.items for buffer in buffers_in(item))
    names = {buffer: f"{buffer.role.value}{number}" for number, buffer in enumerate(buffers)}

    def describe(buffer: Buffer) -> str:
        text = f"{names[buffer]}: {buffer.dtype.value}{list(buffer.shape)}"
        if layout := program.layouts.get(buffer):
            text += f" strides={list(layout.strides)}"
            text += f" halo={list(layout.halo)}" if layout.halo else ""
        return text + " packed" * buffer.is_packed + (f"  # {buffer.name!r}" if buffer.name else "")

    items = (format_item(item, names.__getitem__) for item in program.items)
    return "\n\n".join(["\n".join(map(describe, buffers)), *items])


def summarise(item: Item) -> str:
    """A few words for a profile, with the typical sizes."""
    if isinstance(item, Kernel):
        points, depth = usual(*item.axes), usual(*item.step_axes) * item.group
        if item.strips and item.lanes:
            kind = f"int{item.dot.bits} " if item.dot else ""
            return f"{kind}contract {points // usual(item.lanes)}x{usual(item.lanes)}x{depth}"
        if item.reduction:
            return f"{item.reduction.op.value} {points}x{depth}"
        return f"{'transform' if item.unrolled else 'map'} {points}"
    if isinstance(item, Band):
        return f"{usual(*item.counters)} slices of {summarise(item.body[0])}"
    if isinstance(item, Case) or usual(item.counter) == 1:
        return ", ".join(map(summarise, item.body))
    return f"loop of {usual(item.counter)}"


def _lines(item: Item, name: Callable[[Buffer], str]) -> Iterator[str]:
    if isinstance(item, Kernel):
        yield from _Printer(name, item).kernel(item)
        return
    if isinstance(item, Nest):
        kind = item.axis or "loop"
        yield f"{kind} {_axes((item.counter,))} while below {_Printer(name).text(item.count)}:"
    elif isinstance(item, Band):
        yield f"band {_axes(item.counters)}:"
    elif isinstance(item, Case):
        yield f"if {_axes((item.counter,))} = {item.position}:"
    else:
        yield f"scan {_axes((item.counter,))}:"
    yield from (f"  {line}" for inner in item.body for line in _lines(inner, name))


def _axes(axes: Axes) -> str:
    return ", ".join(f"{symbol.name} < {extent(symbol)}" for symbol in axes)


def _dot(dot: Dot) -> str:
    notes = {
        "swapped": dot.is_swapped,
        "rows flipped": dot.flips_rows,
        "panel flipped": dot.flips_panel,
    }
    return ", ".join([f"{dot.instruction.name} on {dot.group}", *(n for n in notes if notes[n])])


class _Printer:
    def __init__(self, name: Callable[[Buffer], str], kernel: Kernel | None = None) -> None:
        self._name = name
        self._uses = Counter(
            operand
            for formula in (kernel.formulas if kernel else ())
            for operand in operands_of(formula)
        )
        self._shared: dict[Formula, str] = {}
        self._lines: list[str] = []

    def kernel(self, kernel: Kernel) -> Iterator[str]:
        for symbol, position in kernel.bindings:
            self._lines.append(f"{_axes((symbol,))} = {self.text(position)}")
        if reduction := kernel.reduction:
            term = self.text(reduction.term)
            how = f"{reduction.op.value} over {_axes(reduction.axes)}"
            how += f" in blocks of {reduction.block}" if reduction.block else ""
            how += f" by {_dot(reduction.dot)}" if reduction.dot else ""
            self._lines.append(f"total = {how}: {term}")
            if reduction.scaled:
                scaled = self.text(reduction.scaled)
                self._lines.append(f"with each block's total as {scaled}")
        self._lines.append(f"{self.text(kernel.target)} = {self.text(kernel.value)}")
        note = ""
        if strips := kernel.strips:
            panel = "packed" if strips.packed else "in place"
            note = f"  # strips of {strips.vectors} vectors along {kernel.lanes}, {panel}"
            note += f", in tiles of {strips.rows} rows" if strips.rows else ""
        elif kernel.lanes or kernel.unrolled:
            notes = [f"vectors along {kernel.lanes}"] * bool(kernel.lanes)
            notes += [f"unrolled: {', '.join(map(str, kernel.unrolled))}"] * bool(kernel.unrolled)
            note = f"  # {'; '.join(notes)}"
        yield f"for {_axes(kernel.axes)}:{note}" if kernel.axes else f"once:{note}"
        yield from (f"  {line}" for line in self._lines)

    def text(self, formula: Formula) -> str:
        if formula in self._shared:
            return self._shared[formula]
        text = self._spell(formula)
        if self._uses[formula] < 2 or not operands_of(formula):
            return text
        self._shared[formula] = f"t{len(self._shared)}"
        self._lines.append(f"{self._shared[formula]} = {text}")
        return self._shared[formula]

    def _spell(self, formula: Formula) -> str:
        operands = [self.text(operand) for operand in operands_of(formula)]
        match formula:
            case Constant(value, dtype):
                return f"{value}:{dtype.value}"
            case Index(size, dtype):
                return f"({size}):{dtype.value}"
            case Element(buffer, index):
                return f"{self._name(buffer)}[{', '.join(map(str, index))}]"
            case Apply(op, _, dtype):
                suffix = f":{dtype.value}" if op in (Op.CAST, Op.BITCAST) else ""
                return f"{op.value}({', '.join(operands)}){suffix}"
            case Choice(position, limit):
                return f"({operands[0]} if {position} < {limit} else {operands[1]})"
            case Lookup(symbol):
                return f"({operands[1]} where {_axes((symbol,))} = {operands[0]})"
        return "total"
