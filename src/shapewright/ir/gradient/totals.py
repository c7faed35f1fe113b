"""Builds the one scan that gives some values stacked over its steps, and others summed.

A sum is carried, unless its term is made of values that are smaller than it. A weight's cotangent
is such a term: an outer product, which would read and write the whole sum at every step. Then the
factors are stacked, and the sum is one contraction after the loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from shapewright import dims
from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.nodes import PRODUCT_BLOCK, SUM_BLOCK, Node, Op, post_order
from shapewright.ir.scans import is_row
from shapewright.ir.tensor import Tensor

_VIEWS = frozenset({Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.WINDOW})
_LINEAR = frozenset({Op.ADD, Op.RESHAPE, Op.PERMUTE, Op.FLIP, Op.PAD})


def estimate(size: Size) -> int:
    """`size`, if each symbol has its typical value, or else its least."""
    return dims.value_of(size, lambda each: each.low if each.typical is None else each.typical)


def elements(node: Node) -> int:
    """About how many elements a value has."""
    return estimate(build.element_count(node.shape))


class Totals:
    """The results of a backward scan, which moves `updates` on at each `step`."""

    def __init__(
        self,
        step: Node,
        updates: Mapping[Node, Node],
        stacked: Iterable[Node],
        summed: Sequence[Node],
    ) -> None:
        self._step = step
        self._given = dict.fromkeys(each for each in stacked if self._needs_stacking(each))
        self._emitted = dict(self._given)
        self._factors: dict[Node, list[Node]] = {}
        """For each term that is summed after the loop, the values that it is made of."""
        order = post_order(summed, self._addends)
        for term in sorted((x for x in order if not self._addends(x)), key=elements, reverse=True):
            self._defer_if_cheaper(term)
        self._deferred = set(self._factors)
        for node in order:
            if not self._deferred.isdisjoint(self._addends(node)):
                self._deferred.add(node)

        parts = post_order(summed, lambda x: self._addends(x) if x in self._deferred else ())
        sums = {
            part: build.carry(build.full(0.0, part.dtype, part.shape), step)
            for part in parts
            if part not in self._deferred
        }
        adding = {total: build.elementwise(Op.ADD, total, part) for part, total in sums.items()}
        emitted, updates = list(self._emitted), {**updates, **adding}
        has_results = bool(emitted or updates)
        results = build.results(build.scan(step, emitted, updates.items())) if has_results else []
        self._stacks = dict(zip(emitted, results, strict=False))
        self._lasts = dict(zip(updates, results[len(emitted) :], strict=True))
        self._sums = {part: self._lasts[total] for part, total in sums.items()}
        for node in parts:
            if node in self._factors:
                self._sums[node] = self._contracted(node)
            elif node in self._deferred:
                self._sums[node] = build.rebuild(node, [self._sums[x] for x in node.operands])

    def stack(self, node: Node) -> Node:
        """`node` at every step, in the order of the forward scan."""
        if self._step not in node.free:
            return Tensor(node).expand(self._step.attrs["length"], *node.shape).node
        entries = node.operands[0] if is_row(node, self._step) else self._stacks[node]
        return entries.operands[0] if _is_reversal(entries) else build.flip(entries, 0)

    def sum(self, node: Node) -> Node:
        """The sum of `node` over the steps."""
        return self._sums[node]

    def last(self, carry: Node) -> Node:
        """A carry after the last step."""
        return self._lasts[carry]

    def _needs_stacking(self, node: Node) -> bool:
        return self._step in node.free and not is_row(node, self._step)

    def _addends(self, node: Node) -> Sequence[Node]:
        """The operands, if the sum of `node` is the same op on their sums."""
        is_linear = node.op in _LINEAR and not node.attrs.get("value")
        return node.operands if is_linear and node not in self._given else ()

    def _defer_if_cheaper(self, term: Node) -> None:
        def is_opened(node: Node) -> bool:
            return self._step in node.free and node not in self._emitted

        def under_views(node: Node) -> Node:
            while node.op in _VIEWS and is_opened(node):
                node = node.operands[0]
            return node

        core = under_views(_summand(term)[0] if is_opened(term) else term)
        is_product = core.op is Op.MUL and is_opened(core)
        factors = [*map(under_views, core.operands)] if is_product else [core]
        new = dict.fromkeys(x for x in factors if self._needs_stacking(x) and is_opened(x))
        if sum(map(elements, new)) < elements(term):
            self._emitted |= new
            self._factors[term] = factors

    def _contracted(self, term: Node) -> Node:
        factors = self._factors[term]
        summand, pop = (term, 0) if term in factors else _summand(term)
        stacks = {each: Tensor(self.stack(each)) for each in factors}
        for node in post_order([summand], lambda each: () if each in factors else each.operands):
            if node not in stacks:
                stacks[node] = _at_every_step(node, *(stacks[each] for each in node.operands))
        block = PRODUCT_BLOCK if len(factors) == 2 else SUM_BLOCK
        return build.reduce(stacks[summand].node, Op.ADD, pop + 1, block)


def _summand(term: Node) -> tuple[Node, int]:
    """What `term` sums, and over how many axes."""
    is_sum = term.op is Op.REDUCE and term.attrs["op"] is Op.ADD
    return (term.operands[0], term.attrs["pop"]) if is_sum else (term, 0)


def _is_reversal(node: Node) -> bool:
    return node.op is Op.FLIP and node.attrs["axis"] == 0


def _at_every_step(node: Node, x: Tensor, *others: Tensor) -> Tensor:
    """A product or a view, on operands that have the steps as their first axis."""
    attrs, length = node.attrs, x.shape[0]
    match node.op:
        case Op.MUL:
            return x * others[0]
        case Op.PERMUTE:
            return x.permute(0, *(axis + 1 for axis in attrs["order"]))
        case Op.WINDOW:
            return x.window(attrs["axis"] + 1, attrs["size"], attrs["stride"], attrs["dilation"])
        case Op.EXPAND:
            aligned = x if x.rank > 1 else x.reshape(length, *(1,) * len(node.shape))
            return aligned.expand(length, *node.shape)
    return x.reshape(length, *node.shape)
