"""Writes the formula of one kernel, by following an index down through the fused nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from shapewright import dims
from shapewright.compiler.kernels.facts import Facts, static_shape
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Constant,
    Element,
    Formula,
    Index,
    Lookup,
    Total,
    choose,
)
from shapewright.compiler.kernels.fusion import IN_MEMORY, Fusion, Root
from shapewright.compiler.kernels.kernel import Axes, Kernel, Reduction, axis, new_axes
from shapewright.compiler.kernels.movement import (
    Position,
    replaced,
    result_position,
    source_position,
)
from shapewright.dims import Size, Symbol
from shapewright.ir.accesses import Access, accesses
from shapewright.ir.nodes import ELEMENTWISE, DType, Node, Op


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
        self._bindings: dict[tuple[Node, int], tuple[Symbol, Formula]] = {}
        self._lookups = itertools.count()
        self._reduction: Reduction | None = None

    def fill(self, root: Root, target: Callable[[Position], Element]) -> Kernel:
        """The kernel that puts each element of a root where `target` says."""
        node = root if isinstance(root, Node) else root.value
        origin = node
        axes, index = new_axes("a", static_shape(node))
        if root in self._fusion.reductions:
            # The loops are the reduce's own, whatever shape its result is given afterwards.
            origin, moves = self._fusion.reductions[root]
            axes, index = new_axes("a", static_shape(origin))
            source = origin.operands[0]
            folded, taps = new_axes("k", static_shape(source)[: origin.attrs["pop"]])
            term = self.element(source, (*taps, *index))
            self._reduction = Reduction(origin.attrs["op"], folded, term)
            for move in moves:
                index = result_position(move, index)
        value = self._compute(node, index) if root is node else self.element(node, index)
        return self.kernel(axes, target(index), value, self._reduction, origin)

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
        last = static_shape(access.storage)[0] - access.length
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
                return Apply(op, tuple(self.element(o, index) for o in operands), node.dtype)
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
                starts = [0, *itertools.accumulate(static_shape(o)[along] for o in operands)]
                parts = [partial(self._joined, part, index, along) for part in operands]
                return _join(index[along], starts, parts)
            case Op.SHRINK:
                slack = zip(static_shape(operands[0]), static_shape(node), strict=True)
                offsets = map(self._offset, operands[1:], (whole - part for whole, part in slack))
                shifted = tuple(i + offset for i, offset in zip(index, offsets, strict=True))
                return self.element(operands[0], shifted)
            case Op.GATHER if operands[1].shape:
                return self._gather(*operands, index=index)
            case Op.INDEX | Op.GATHER:
                limits = (length - 1 for length in static_shape(operands[0]))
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

        length = static_shape(source)[along]
        return _join(position, (-1, 0, length, length + 1), (outside, inside, outside))

    def _gather(self, table: Node, indices: Node, *, index: Position) -> Formula:
        rank = len(indices.shape)
        row = axis(f"g{next(self._lookups)}", static_shape(table)[0])
        body = self.element(table, (row.expr, *index[rank:]))
        return Lookup(row, self.element(indices, index[:rank]), body, body.dtype)

    def _offset(self, node: Node, last: int) -> Size:
        if node in self._facts.indices:
            return dims.clamp(self._facts.indices[node], 0, last)
        if (node, last) not in self._bindings:
            position = self.element(node, ())
            self._bindings[node, last] = axis(f"g{next(self._lookups)}", last + 1), position
        return self._bindings[node, last][0].expr


def _join(
    position: Size, starts: Sequence[int], parts: Sequence[Callable[[Size], Formula]]
) -> Formula:
    """Part `n` holds from `starts[n]` on, and is given a position that is clamped to its extent."""
    if len(parts) == 1:
        return parts[0](dims.clamp(position - starts[0], 0, starts[1] - starts[0] - 1))
    half = len(parts) // 2
    return choose(
        position,
        starts[half],
        lambda: _join(position, starts[: half + 1], parts[:half]),
        lambda: _join(position, starts[half:], parts[half:]),
    )
