"""What fusion needs to know about each node of a program, found in one walk."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import TypeAlias, cast

from shapewright import dims
from shapewright.dims import Size, Symbol
from shapewright.ir.accesses import accesses, values_needed
from shapewright.ir.intervals import WHOLE_RANGE, interval
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.program import Block, Loop, Program
from shapewright.ir.scans import Nesting

# Divisions nested deeper than this stay values, since index expressions are trees.
_MAX_DIVISIONS = 4
_CHEAP = frozenset({Op.ADD, Op.MUL, Op.CMPLT, Op.XOR, Op.RESHAPE, Op.PERMUTE})


class Time(Enum):
    LOAD = "load"
    CALL = "call"


Scope: TypeAlias = Time | Node
"""When a node is computed: at load, once a call, or in each iteration of a range or step."""


def values_used(node: Node) -> Sequence[Node]:
    """A node's operands, less memory: the program's body has already put that in order."""
    return values_needed(node) if node.op in (Op.LOAD, Op.STORE, Op.MMA) else node.operands


class Facts:
    """Facts about the values under a program's roots."""

    def __init__(self, program: Program) -> None:
        self.scopes: dict[Node, Scope] = {}
        self.counters: dict[Node, Symbol] = {}
        self.indices: dict[Node, Size] = {}
        """The integer scalars that are index expressions, and so need no memory."""
        self.literals: set[Node] = set()
        """Constants, and stacks of them."""
        self.patterns: set[Node] = set()
        """Integers and bools that follow from broadcasts and positions alone, such as masks."""
        self.snapshots: set[Node] = set()
        """The loads whose memory changes while their value may still be needed."""
        self._depths: dict[Scope, int] = {Time.LOAD: 0, Time.CALL: 1}
        self._divisions: dict[Node, int] = {}
        self._place(program.body, Time.CALL)
        self._find_snapshots(program.body, set())
        self.order = post_order(program.roots, values_used)
        self._nesting = Nesting(self.order)
        for node in self.order:
            self._learn(node)
        self.lines = {node: span.line for node, span in program.origins.items()}
        for node in reversed(self.order):
            for operand in values_used(node) if node in self.lines else ():
                self.lines.setdefault(operand, self.lines[node])

    def _place(self, block: Block, scope: Scope) -> None:
        for item in block:
            if isinstance(item, Loop):
                self.scopes[item.counter] = item.counter
                self._depths[item.counter] = self._depths[scope] + 1
                self._place(item.body, item.counter)
            else:
                self.scopes[item] = scope

    def _find_snapshots(self, block: Block, written_later: set[Node]) -> None:
        for item in reversed(block):
            if isinstance(item, Loop):
                self._find_snapshots(item.body, written_later)
            elif item.op is not Op.LOAD:
                written_later.add(accesses(item)[0].storage)
            elif accesses(item)[0].storage in written_later:
                self.snapshots.add(item)

    def _learn(self, node: Node) -> None:
        if node.op is Op.STEP:
            self.scopes[node] = node
            self._depths[node] = self._depths[Time.CALL] + len(self._nesting.steps(node))
        elif node.op is Op.SCAN:
            self.scopes[node] = self._nesting.innermost(node) or Time.CALL
        elif node.op in (Op.INPUT, Op.COMPOSITE):
            self.scopes[node] = Time.CALL
        elif node not in self.scopes:
            scopes = (self.scopes[operand] for operand in node.operands)
            is_fixed = node.op is not Op.SIZE and all(isinstance(n, int) for n in node.shape)
            earliest = Time.LOAD if is_fixed else Time.CALL
            self.scopes[node] = max((earliest, *scopes), key=self._depths.__getitem__)
        if node.op in (Op.STEP, Op.RANGE):
            last = node.attrs["length"] - 1 if node.op is Op.STEP else interval(node)[1]
            self.counters[node] = dims.counter(f"n{len(self.counters)}", last)
        if self._is_pattern(node):
            self.patterns.add(node)
        if node.op is Op.CONST or (node.op is Op.STACK and self.literals.issuperset(node.operands)):
            self.literals.add(node)
        if not node.shape and node.dtype in (DType.I32, DType.I64):
            self._learn_index(node)

    def _is_pattern(self, node: Node) -> bool:
        if node.dtype.is_float or node.op not in _CHEAP:
            return node.op is Op.IOTA
        return all(each in self.patterns or each.op is Op.EXPAND for each in node.operands)

    def _learn_index(self, node: Node) -> None:
        divisions = (node.op in (Op.DIV, Op.MOD)) + sum(
            self._divisions.get(operand, 0) for operand in node.operands
        )
        size = self._as_index(node) if divisions <= _MAX_DIVISIONS else None
        if size is not None:
            (low, high), (least, most) = dims.bounds(size), WHOLE_RANGE[node.dtype]
            # Values wrap and index expressions do not.
            if node.op is Op.SIZE or (least <= low and high <= most):
                self.indices[node] = size
                self._divisions[node] = 0 if isinstance(size, int) else divisions

    def _as_index(self, node: Node) -> Size | None:
        if node.op is Op.CONST:
            return int(node.attrs["value"])
        if node.op is Op.SIZE:
            return cast(Size, node.attrs["size"])
        if node in self.counters:
            return self.counters[node].expr
        if not all(operand in self.indices for operand in node.operands):
            return None
        match node.op, [self.indices[operand] for operand in node.operands]:
            case Op.CAST, [size]:
                return size
            case Op.ADD, [left, right]:
                return left + right
            case Op.MUL, [size, int(factor)] | [int(factor), size]:
                return size * factor
            case Op.DIV, [size, int(divisor)] if divisor:
                return size // divisor
            case Op.MOD, [size, int(divisor)] if divisor:
                return size % divisor
        return None
