"""Runs a program's body, computing each value in the outermost loop that can."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from shapewright.ir.accesses import Access, accesses, length_of, pure_operands, values_needed
from shapewright.ir.arrays import NUMPY_DTYPES, Array, first_contents
from shapewright.ir.build.memory import TILE
from shapewright.ir.interpreter.values import Values
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.program import Block, Loop
from shapewright.ir.scans import Scan

_Step = Callable[[], None]


def run(body: Block, results: Sequence[Node], memory: dict[Node, Array], values: Values) -> None:
    """Apply `body` to `memory`, then leave `results` in `values`."""
    machine = _Machine(memory, values)
    machine.plan_block(body)
    machine.plan_values(results)
    for node in results:
        machine.last_use.pop(node, None)
    expired: dict[int, list[Node]] = {}
    for node, position in machine.last_use.items():
        expired.setdefault(position, []).append(node)
    with np.errstate(all="ignore"):
        for position, step in enumerate(machine.open_blocks[0]):
            step()
            for node in expired.get(position, ()):
                values.known.pop(node, None)


def _inputs(node: Node) -> Sequence[Node]:
    return Scan.of(node).inputs if node.op is Op.SCAN else pure_operands(node)


class _Machine:
    """Turns a body into lists of steps, one list for each loop."""

    def __init__(self, memory: dict[Node, Array], values: Values) -> None:
        self.memory = memory
        self.values = values
        self.open_blocks: list[list[_Step]] = [[]]
        self.provided: list[set[Node]] = [set()]
        self.in_use: set[Node] = set()
        self.last_use: dict[Node, int] = {}
        """The last outermost step that needs each value, after which its array is dropped."""

    def depth_of(self, node: Node) -> int | None:
        """The open block that provides `node`, if any does."""
        return next((depth for depth, nodes in enumerate(self.provided) if node in nodes), None)

    def plan_values(self, roots: Iterable[Node]) -> None:
        def missing(nodes: Iterable[Node]) -> list[Node]:
            return [node for node in nodes if self.depth_of(node) is None]

        for node in post_order(missing(roots), lambda node: missing(_inputs(node))):
            inputs = _inputs(node)
            depth = max((self.depth_of(each) or 0 for each in inputs), default=0)
            self.provided[depth].add(node)
            action = self.keep_last if node.op is Op.LOAD else self.values.compute
            self.add(partial(action, node), inputs, depth)

    def add(self, step: _Step, inputs: Iterable[Node], depth: int = -1) -> None:
        self.open_blocks[depth].append(step)
        self.in_use.update(inputs)
        if len(self.open_blocks) == 1:
            self.last_use.update(dict.fromkeys(self.in_use, len(self.open_blocks[0]) - 1))
            self.in_use.clear()

    def plan_block(self, block: Block) -> None:
        for item in block:
            if isinstance(item, Loop):
                self.plan_loop(item)
                continue
            inputs = values_needed(item)
            self.plan_values(inputs)
            action = {Op.LOAD: self.load, Op.STORE: self.store, Op.MMA: self.multiply}[item.op]
            self.add(partial(action, item, accesses(item)), inputs)
            self.provided[-1].add(item)

    def plan_loop(self, loop: Loop) -> None:
        self.plan_values(loop.counter.operands)
        self.open_blocks.append([])
        self.provided.append({loop.counter})
        self.plan_block(loop.body)
        self.provided.pop()
        self.add(partial(self.repeat, loop, self.open_blocks.pop()), loop.counter.operands)

    def repeat(self, loop: Loop, steps: list[_Step]) -> None:
        for count in range(int(self.values[loop.counter.operands[0]])):
            self.values.known[loop.counter] = np.int32(count)
            for storage in loop.private:
                self.memory.pop(storage, None)
            for step in steps:
                step()

    def cells(self, access: Access) -> Array:
        if access.storage not in self.memory:
            self.memory[access.storage] = first_contents(access.storage)
        start = sum(int(self.values[offset]) for offset in access.offsets)
        return self.memory[access.storage][start : start + access.length]

    def load(self, node: Node, places: tuple[Access, ...]) -> None:
        cells = self.cells(places[0])
        self.values.known[node] = cells.copy() if node.shape else cells[0]

    def keep_last(self, node: Node) -> None:
        """A load in a loop, seen from after it, is zero if the loop never ran."""
        zeros = np.zeros(length_of(node), NUMPY_DTYPES[node.dtype])
        self.values.known.setdefault(node, zeros if node.shape else zeros[0])

    def store(self, node: Node, places: tuple[Access, ...]) -> None:
        self.cells(places[0])[:] = self.values[node.operands[1]]

    def multiply(self, node: Node, places: tuple[Access, ...]) -> None:
        c, a, b = (
            np.lib.stride_tricks.sliding_window_view(self.cells(place), TILE, writeable=True)[
                :: place.stride
            ]
            for place in places
        )
        c += a.astype(np.int32) @ b.astype(np.int32)
