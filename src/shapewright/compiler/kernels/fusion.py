"""Decides which nodes are stored in memory; every other one is computed where it is used.

Nodes are visited from the results back to the inputs. Each learns how its consumers use it, and is
fused only if that computes none of its elements twice, or they cost next to nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from shapewright.compiler.kernels.facts import Facts, Scope, Time, values_used
from shapewright.ir.nodes import ELEMENTWISE, DType, Node, Op

# Formulas are built by recursion, so their depth is limited. Views get twice as much, since storing
# one can mean storing a broadcast.
_MAX_DEPTH = 64
# A reshape that regroups elements can triple the size of an index expression.
_REGROUPING_DEPTH = 24
# Masks are recomputed wherever they are used, since they can be far larger than their sources.
_MAX_PATTERN_DEPTH = 48

_BIJECTIONS = frozenset({Op.RESHAPE, Op.PERMUTE, Op.FLIP})
_VIEWS = _BIJECTIONS | {Op.EXPAND, Op.WINDOW, Op.SHRINK, Op.INDEX, Op.LOAD}
IN_MEMORY = frozenset({Op.INPUT, Op.WEIGHT, Op.CARRY, Op.RESULT, Op.COMPOSITE})


@dataclass(frozen=True, slots=True, eq=False)
class Write:
    """A value that must end up in memory that is not its own: an output, a store, a carry."""

    value: Node
    scope: Scope


Root = Node | Write


@dataclass(frozen=True, slots=True, eq=False)
class _Use:
    """One way in which a kernel reaches a node. Elementwise ops pass theirs on unchanged."""

    root: Root
    scope: Scope
    moves: tuple[Node, ...] | None = ()  # the bijections from here to the root, if that is all
    repeated: bool = False
    windowed: bool = False


@dataclass(slots=True)
class Fusion:
    stored: set[Node] = field(default_factory=set)
    halos: set[Node] = field(default_factory=set)
    """Pads that cost nothing, because their operand is stored with a border of zeros."""
    reductions: dict[Root, tuple[Node, tuple[Node, ...]]] = field(default_factory=dict)
    """The reduce inside each kernel that has one, and the moves from it to the kernel's result."""


def fuse(facts: Facts, writes: Iterable[Write], needed: Iterable[Node]) -> Fusion:
    """Plan the kernels for `writes`, and for values that are `needed` by no particular kernel."""
    planner = _Planner(facts)
    for write in writes:
        planner.reach(write.value, _Use(write, write.scope), 0)
    for node in needed:
        planner.reach(node, _Use(node, facts.scopes[node], None, repeated=True), 0)
    for node in reversed(facts.order):
        planner.visit(node)
    return planner.fusion


class _Planner:
    def __init__(self, facts: Facts) -> None:
        self.fusion = Fusion(stored=set(facts.snapshots))
        self._facts = facts
        self._uses: dict[Node, _Use] = {}
        self._depths: dict[Node, int] = defaultdict(int)

    def reach(self, node: Node, use: _Use, depth: int) -> None:
        other = self._uses.setdefault(node, use)
        if other is not use:
            windowed = use.windowed or other.windowed
            self._uses[node] = replace(use, moves=None, repeated=True, windowed=windowed)
        self._depths[node] = max(self._depths[node], depth)

    def visit(self, node: Node) -> None:
        facts, stored = self._facts, self.fusion.stored
        is_leaf = node.op in IN_MEMORY or node in facts.literals or node in facts.indices
        if is_leaf or (node not in self._uses and node not in stored):
            return
        use, depth = self._uses.get(node), self._depths[node]
        if use is None or node in stored or not self._fuses(node, use, depth):
            stored.add(node)
            use, depth = _Use(node, facts.scopes[node]), 0
        self._reach_operands(node, use, depth + (_REGROUPING_DEPTH if _regroups(node) else 1))

    def _fuses(self, node: Node, use: _Use, depth: int) -> bool:
        scope = self._facts.scopes[node]
        if node.op in _VIEWS or node.op is Op.IOTA or _pads_nothing(node) or _widens(node):
            return depth < 2 * _MAX_DEPTH
        if node in self._facts.patterns and depth < _MAX_PATTERN_DEPTH:
            return True
        if node.op is Op.PAD and use.windowed and depth < 2 * _MAX_DEPTH:
            if not _pads_zeros(node):
                return True
            if scope is not Time.LOAD and (scope is Time.CALL or scope.op is Op.STEP):
                self.fusion.halos.add(node)
                self.fusion.stored.add(node.operands[0])
                return True
        if node.op is Op.STAGE or use.repeated or use.scope is not scope or depth >= _MAX_DEPTH:
            return False
        if node.op is Op.REDUCE:
            return use.moves is not None and use.root not in self.fusion.reductions
        return True

    def _reach_operands(self, node: Node, use: _Use, depth: int) -> None:
        moved = replace(use, moves=None)
        repeated = replace(moved, repeated=True)
        operands = values_used(node)
        if node.op in ELEMENTWISE or node.op is Op.STAGE or _pads_nothing(node):
            uses = [use] * len(operands)
        elif node.op in _BIJECTIONS:
            uses = [replace(use, moves=None if use.moves is None else (node, *use.moves))]
        elif node.op is Op.REDUCE:
            assert use.moves is not None
            self.fusion.reductions[use.root] = node, use.moves
            uses, depth = [moved], 0
        elif node.op is Op.EXPAND:
            uses = [use if node.shape == operands[0].shape else repeated]
        elif node.op is Op.WINDOW:
            uses = [replace(repeated, windowed=True)]
        elif node.op is Op.GATHER:
            uses = [repeated, moved if node.shape == operands[1].shape else repeated]
        elif node.op in (Op.SHRINK, Op.INDEX):
            uses = [moved] + [repeated] * (len(operands) - 1)
        else:
            uses = [replace(repeated if node.op is Op.LOAD else moved) for _ in operands]
        for operand, operand_use in zip(operands, uses, strict=True):
            self.reach(operand, operand_use, depth)


def _pads_nothing(node: Node) -> bool:
    return node.op is Op.PAD and node.shape == node.operands[0].shape


def _widens(node: Node) -> bool:
    """Half precision is widened in registers, which costs less than reading twice the bytes."""
    return node.op is Op.CAST and node.operands[0].dtype in (DType.BF16, DType.F16)


def _pads_zeros(node: Node) -> bool:
    return str(float(node.attrs["value"])) == "0.0"  # and not -0.0


def _regroups(node: Node) -> bool:
    """Whether this is a reshape that does more than add and drop axes of extent 1."""
    if node.op is not Op.RESHAPE:
        return False
    before, after = ([size for size in n.shape if size != 1] for n in (node.operands[0], node))
    return before != after
