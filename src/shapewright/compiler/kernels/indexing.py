"""Writes the formula of one kernel, by following an index down through the fused nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from shapewright import dims
from shapewright.compiler.kernels.facts import Facts
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Choice,
    Constant,
    Element,
    Formula,
    Index,
    Lookup,
    Total,
    apply,
    choose,
    select,
)
from shapewright.compiler.kernels.fusion import IN_MEMORY, Fusion, Root
from shapewright.compiler.kernels.kernel import Axes, Kernel, Reduction, axis, extent, new_axes
from shapewright.compiler.kernels.movement import (
    MustSplitError,
    Position,
    replaced,
    result_position,
    source_position,
)
from shapewright.dims import Size, Symbol
from shapewright.ir.accesses import Access, accesses
from shapewright.ir.nodes import ELEMENTWISE, DType, Node, Op, Shape

_MAX_POSITION = 2**62  # Values wrap and index expressions do not.


class Indexer:
    """Builds one kernel.

    `stored` gives the buffer that a kernel fills with a node, and `home` that of a node which is in
    memory by nature. An input has both if it is copied to gain a halo.
    """

    def __init__(
        self,
        facts: Facts,
        fusion: Fusion,
        stored: Mapping[Node, Buffer],
        home: Callable[[Node], Buffer],
    ) -> None:
        self._facts = facts
        self._fusion = fusion
        self._stored = stored
        self._home = home
        self._formulas: dict[tuple[Node, Position], Formula] = {}
        self._bindings: dict[tuple[Node, Size], tuple[Symbol, Formula]] = {}
        self._lookups = itertools.count()
        self._splits: dict[Symbol, Size] = {}

    def fill(self, root: Root, target: Callable[[Position], Element]) -> Kernel:
        """The kernel that puts each element of a root where `target` says."""
        return self.splitting(partial(self._fill, root, target))

    def splitting(self, build: Callable[[], Kernel]) -> Kernel:
        """Build a kernel, again with finer axes whenever a reshape asks for them."""
        while True:
            try:
                return build()
            except MustSplitError as request:
                if request.axis in self._splits:  # It is not one of this kernel's own.
                    raise
                self._splits[request.axis] = request.factor
                self._formulas, self._bindings, self._lookups = {}, {}, itertools.count()

    def axes(self, prefix: str, shape: Shape) -> tuple[Axes, Position]:
        return new_axes(prefix, shape, self._splits)

    def _fill(self, root: Root, target: Callable[[Position], Element]) -> Kernel:
        node = root if isinstance(root, Node) else root.value
        origin, reduction = node, None
        axes, index = self.axes("a", node.shape)
        if root in self._fusion.reductions:
            # The loops are the reduce's own, whatever shape its result is given afterwards.
            origin, moves = self._fusion.reductions[root]
            axes, index = self.axes("a", origin.shape)
            source = origin.operands[0]
            folded, taps = self.axes("k", source.shape[: origin.attrs["pop"]])
            term = self.element(source, (*taps, *index))
            reduction = Reduction(origin.attrs["op"], folded, term, origin.attrs["block"])
            for move in moves:
                index = result_position(move, index)
        value = self._compute(node, index) if root is node else self.element(node, index)
        return self.kernel(axes, target(index), value, reduction, origin)

    def kernel(
        self,
        axes: Axes,
        target: Element,
        value: Formula,
        reduction: Reduction | None = None,
        origin: Node | None = None,
    ) -> Kernel:
        line = self._facts.lines.get(origin) if origin else None
        return Kernel(axes, target, value, reduction, tuple(self._bindings.values()), line)

    def element(self, node: Node, index: Position) -> Formula:
        if (node, index) not in self._formulas:
            buffer = self._stored.get(node)
            formula = Element(buffer, index) if buffer else self._compute(node, index)
            self._formulas[node, index] = formula
        return self._formulas[node, index]

    def memory(self, access: Access, offset: Size) -> Element:
        """The element at `offset` within an access to a buffer or alloc."""
        last = access.storage.shape[0] - access.length
        start = dims.clamp(sum(self._offset(node, last) for node in access.offsets), 0, last)
        return Element(self._home(access.storage), (start + offset,))

    def _compute(self, node: Node, index: Position) -> Formula:
        operands = node.operands
        if node.op is Op.CONST:
            return Constant(node.attrs["value"], node.dtype)
        if node in self._facts.indices:
            return Index(self._facts.indices[node], node.dtype)
        if node in self._facts.literals or node.op in IN_MEMORY:
            return Element(self._home(node), index)
        match node.op:
            case Op.STAGE | Op.DETACH:
                return self.element(operands[0], index)
            case op if op in ELEMENTWISE:
                return _elementwise(op, tuple(self.element(o, index) for o in operands), node.dtype)
            case Op.IOTA:
                return Index(index[0], DType.I64)
            case Op.REDUCE:
                return Total(node.dtype)
            case Op.LOAD:
                return self.memory(accesses(node)[0], sum(index))
            case Op.PAD:
                return self._pad(node, index, 0)
            case Op.STACK:
                parts = [partial(self._stacked, part, index[1:]) for part in operands]
                return _join(index[0], range(len(parts) + 1), parts)
            case Op.CONCAT:
                along = node.attrs["axis"]
                starts = [0, *itertools.accumulate(o.shape[along] for o in operands)]
                parts = [partial(self._joined, part, index, along) for part in operands]
                return _join(index[along], starts, parts)
            case Op.SHRINK:
                slack = zip(operands[0].shape, node.shape, strict=True)
                offsets = map(self._offset, operands[1:], (whole - part for whole, part in slack))
                shifted = tuple(i + offset for i, offset in zip(index, offsets, strict=True))
                return self.element(operands[0], shifted)
            case Op.GATHER if operands[1].shape:
                return self._gather(*operands, index=index)
            case Op.INDEX | Op.GATHER:
                limits = (length - 1 for length in operands[0].shape)
                return self.element(operands[0], (*map(self._offset, operands[1:], limits), *index))
        return self.element(operands[0], source_position(node, index))

    def _stacked(self, part: Node, index: Position, _: Size) -> Formula:
        return self.element(part, index)

    def _joined(self, part: Node, index: Position, along: int, position: Size) -> Formula:
        return self.element(part, replaced(index, along, position))

    def _pad(self, node: Node, index: Position, along: int) -> Formula:
        source = node.operands[0]
        if along == len(index):
            return self.element(source, index)
        position = index[along] - node.attrs["pads"][along][0]
        if node in self._fusion.halos or node.shape[along] == source.shape[along]:
            return self._pad(node, replaced(index, along, position), along + 1)

        def inside(position: Size) -> Formula:
            return self._pad(node, replaced(index, along, position), along + 1)

        def outside(_: Size) -> Formula:
            return Constant(node.attrs["value"], node.dtype)

        length = source.shape[along]
        return _join(position, (-1, 0, length, length + 1), (outside, inside, outside))

    def _gather(self, table: Node, indices: Node, *, index: Position) -> Formula:
        rank = len(indices.shape)
        digits, (row,) = self.axes(f"g{next(self._lookups)}_", table.shape[:1])
        position: Formula = Apply(Op.CAST, (self.element(indices, index[:rank]),), DType.I64)
        body = self.element(table, (row, *index[rank:]))
        for digit in reversed(digits):  # There are several if the table is a reshaped one.
            base = Index(extent(digit), DType.I64)
            value = position if digit is digits[0] else apply(Op.MOD, position, base)
            body, position = Lookup(digit, value, body, body.dtype), apply(Op.DIV, position, base)
        return body

    def _offset(self, node: Node, last: Size) -> Size:
        if node in self._facts.indices:
            return dims.clamp(self._facts.indices[node], 0, last)
        if (node, last) not in self._bindings:
            position = self.element(node, ())
            self._bindings[node, last] = axis(f"g{next(self._lookups)}", last + 1), position
        return self._bindings[node, last][0].expr


def _join(
    position: Size, starts: Sequence[Size], parts: Sequence[Callable[[Size], Formula]]
) -> Formula:
    """Part `n` holds from `starts[n]` on, and is given a position that is clamped to its extent."""

    def case(number: int) -> Formula:
        start, stop = starts[number : number + 2]
        return parts[number](dims.clamp(position - start, 0, stop - start - 1))

    return select(position, starts, [partial(case, number) for number in range(len(parts))])


def _elementwise(op: Op, operands: tuple[Formula, ...], dtype: DType) -> Formula:
    """Arithmetic on positions stays in index expressions, whose ranges are known."""
    sizes = [
        each.size if isinstance(each, Index) else int(each.value)
        for each in operands
        if isinstance(each, Index | Constant) and each.dtype is DType.I64
    ]
    match op, operands:
        case Op.ADD | Op.MUL | Op.CMPLT, _ if len(sizes) == 2:
            left, right = sizes
            size = left + right if op is Op.ADD else left * right if op is Op.MUL else left - right
            if max(map(abs, dims.bounds(size))) < _MAX_POSITION:
                if op is Op.CMPLT:
                    return choose(size, 0, lambda: Constant(1, dtype), lambda: Constant(0, dtype))
                return Index(size, dtype)
        case Op.WHERE, (Choice(position, limit, Constant(1), Constant(0)), chosen, otherwise):
            return Choice(position, limit, chosen, otherwise, dtype)
    return Apply(op, operands, dtype)
