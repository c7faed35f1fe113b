"""The parts of a scan, and which nodes lie inside it."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from shapewright.dims import Size
from shapewright.ir.nodes import Node, Op, post_order


@dataclass(frozen=True, slots=True)
class Scan:
    """A scan node, taken apart. Its results are each of `emitted` stacked, then each last carry."""

    step: Node
    emitted: tuple[Node, ...]
    updates: Mapping[Node, Node]
    """The next value of each carry."""
    body: tuple[Node, ...]
    """What is computed anew at each step, in post-order. An inner scan is one node."""
    inputs: tuple[Node, ...]
    """What the body uses that is the same at every step."""
    depth: int
    """1, and 1 more for each level of scans inside it."""

    @staticmethod
    def of(node: Node) -> Scan:
        if node not in _taken_apart:
            _taken_apart[node] = _take_apart(node)
        return _taken_apart[node]

    @property
    def length(self) -> Size:
        length: Size = self.step.attrs["length"]
        return length

    @property
    def sources(self) -> tuple[Node, ...]:
        """For each result, the value in the body that it is a stack of, or the last of."""
        return (*self.emitted, *self.updates)

    def needed_for(self, results: Iterable[int]) -> list[Node]:
        """The nodes of the body, and the inputs, that these results follow from at some step."""

        def needs(node: Node) -> Sequence[Node]:
            if node in self.updates:
                return node.operands[0], self.updates[node]
            return dependencies(node) if self.step in node.free else ()

        return post_order(map(self.sources.__getitem__, results), needs)


_taken_apart: weakref.WeakKeyDictionary[Node, Scan] = weakref.WeakKeyDictionary()


def _take_apart(scan: Node) -> Scan:
    step, *values = scan.operands
    emitted, pairs = values[: scan.attrs["emits"]], values[scan.attrs["emits"] :]
    nodes = post_order(scan.operands, lambda node: dependencies(node) if step in node.free else ())
    body = tuple(node for node in nodes if step in node.free)
    return Scan(
        step,
        tuple(emitted),
        dict(zip(pairs[::2], pairs[1::2], strict=True)),
        body,
        tuple(node for node in nodes if step not in node.free),
        1 + max((Scan.of(node).depth for node in body if node.op is Op.SCAN), default=0),
    )


def dependencies(node: Node) -> tuple[Node, ...]:
    """What must be known before `node` is computed: its operands, or a scan's inputs."""
    return Scan.of(node).inputs if node.op is Op.SCAN else node.operands


def is_scan_result(node: Node) -> bool:
    """Whether `node` is a scan's stack or last carry."""
    return node.op is Op.RESULT and node.operands[0].op is Op.SCAN


def is_row(node: Node, step: Node) -> bool:
    """Whether `node` is this step's entry of a sequence that has one for each step."""
    if node.op is not Op.INDEX or node.operands[1:] != (step,):
        return False
    sequence = node.operands[0]
    return step not in sequence.free and sequence.shape[0] == step.attrs["length"]


class Nesting:
    """Which scans each node lies in. `nodes` are in post-order, and each step has one scan."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._around: dict[Node, tuple[Node, ...]] = {}
        for node in reversed(nodes):
            if node.op is Op.SCAN:
                self._around[node.operands[0]] = (*self.steps(node), node.operands[0])

    def steps(self, node: Node) -> tuple[Node, ...]:
        """The steps of those scans, outermost first."""
        return max((self._around.get(each, ()) for each in node.free), key=len, default=())

    def innermost(self, node: Node) -> Node | None:
        """The step at which the node is computed anew, if there is one."""
        return next(reversed(self.steps(node)), None)
