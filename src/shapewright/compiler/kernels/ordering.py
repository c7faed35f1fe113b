"""Turns a program of primitives into kernels, in an order that respects memory and scans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shapewright.compiler.kernels.facts import Facts, Scope, Time, values_used
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Constant,
    Element,
    Index,
    Role,
    Total,
    apply,
)
from shapewright.compiler.kernels.fusion import Write, fuse
from shapewright.compiler.kernels.in_place import reads_elsewhere
from shapewright.compiler.kernels.indexing import Indexer
from shapewright.compiler.kernels.kernel import (
    Item,
    Kernel,
    KernelProgram,
    Nest,
    Reduction,
    Scan,
    axis,
    buffers_in,
    extent,
    new_axes,
)
from shapewright.compiler.kernels.movement import Position
from shapewright.dims import Size, at_most
from shapewright.ir import build, scans
from shapewright.ir.accesses import accesses
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.build.memory import TILE
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.passes import symbols_in
from shapewright.ir.program import Block, Loop, Program
from shapewright.runtime.image import NO_FAULT, Check


def form_kernels(program: Program, in_place: Container[str] = ()) -> KernelProgram:
    """The outputs of the result are the program's outputs, followed by its buffers.

    The only composites left may be scatters, and each step has one scan. Kernels that use an
    output named in `in_place` read it where it ends up.
    """
    return _Sequencer(program, in_place).result


class _Sequencer:
    def __init__(self, program: Program, in_place: Container[str]) -> None:
        self._facts = facts = Facts(program)
        self._blocks: dict[Scope, list[Item]] = defaultdict(list)
        self._done: set[Node] = set()
        self._homes = {node: _port(Role.INPUT, node, name) for name, node in program.inputs.items()}
        weights = {
            n: _port(Role.WEIGHT, n, n.attrs["name"]) for n in facts.order if n.op is Op.WEIGHT
        }
        buffers = {n: _port(Role.OUTPUT, n, f"slot {n.attrs.get('slot')}") for n in program.buffers}
        inputs = tuple(self._homes.values())
        self._homes |= weights | buffers
        self._private = {alloc for loop in _loops(program.body) for alloc in loop.private}
        self._gathers = {node: n for n, node in enumerate(filter(_needs_check, facts.order))}
        self._faults = Buffer(Role.FAULTS, DType.I64, (len(self._gathers),))

        results = {name: Write(node, Time.CALL) for name, node in program.outputs.items()}
        self._writes = {node: self._writes_of(node) for node in facts.order}
        self._fusion = fusion = fuse(
            facts,
            [*results.values(), *(write for writes in self._writes.values() for write in writes)],
            [operand for node in facts.order for operand in self._needs_of(node)],
        )
        self._stored = {node: self._new_buffer(node, facts.scopes[node]) for node in fusion.stored}
        outputs = {name: _port(Role.OUTPUT, write.value, name) for name, write in results.items()}
        with_halo = {pad.operands[0] for pad in fusion.halos}
        for name, node in program.outputs.items():
            is_scratch = node in self._stored and self._stored[node].role is Role.SCRATCH
            if name in in_place and is_scratch and node not in with_halo:
                self._stored[node] = outputs[name]

        self._run(program.body, Time.CALL)
        for name, write in results.items():
            self._require(write.value)
            if self._stored.get(write.value) is not outputs[name]:
                self._write(write, partial(Element, outputs[name]))
        self.result = KernelProgram(
            (*self._blocks[Time.LOAD], *self._blocks[Time.CALL]),
            tuple(symbols_in(facts.order)),
            tuple(weights.values()),
            inputs,
            (*outputs.values(), *buffers.values()),
            tuple(Check(g.operands[0].shape[0], facts.lines.get(g)) for g in self._gathers),
        )

    def _writes_of(self, node: Node) -> Sequence[Write]:
        if node.op is Op.STORE:
            return [Write(node.operands[1], self._facts.scopes[node])]
        if node.op is Op.SCAN:
            scan, outside = scans.Scan.of(node), self._facts.scopes[node]
            inside = [Write(each, scan.step) for each in (*scan.emitted, *scan.updates.values())]
            return inside + [Write(carry.operands[0], outside) for carry in scan.updates]
        return ()

    def _needs_of(self, node: Node) -> Sequence[Node]:
        if node.op in (Op.STORE, Op.MMA, Op.RANGE):
            return values_used(node)[: -1 if node.op is Op.STORE else None]
        if node.op is Op.COMPOSITE:
            return node.operands
        return node.operands[1:] if node in self._gathers else ()

    def _new_buffer(self, node: Node, scope: Scope) -> Buffer:
        in_nest = isinstance(scope, Node) and scope.op is Op.RANGE
        is_constant = scope is Time.LOAD
        role = Role.LOCAL if in_nest else Role.CONSTANT if is_constant else Role.SCRATCH
        return Buffer(role, node.dtype, node.shape)

    def _home(self, node: Node) -> Buffer:
        if node not in self._homes:
            shape = node.shape
            if node in self._facts.literals:
                data = np.array(_literal(node), NUMPY_DTYPES[node.dtype]).tobytes()
                self._homes[node] = Buffer(Role.LITERAL, node.dtype, shape, data=data)
            else:
                role = Role.LOCAL if node in self._private else Role.SCRATCH
                self._homes[node] = Buffer(role, node.dtype, shape)
                if node.op is Op.ALLOC and node not in self._private:
                    self._zero(node, Time.CALL)
        return self._homes[node]

    def _indexer(self) -> Indexer:
        return Indexer(self._facts, self._fusion, self._stored, self._home)

    def _require(self, *nodes: Node) -> None:
        """Emit every kernel that these values still wait for, each in its own scope."""

        def pending(node: Node) -> Sequence[Node]:
            return () if node in self._done else self._prerequisites(node)

        for node in post_order(nodes, pending):
            if node in self._done:
                continue
            self._done.add(node)
            if node.op is Op.SCAN:
                self._scan(node)
            if node.op is Op.COMPOSITE:
                self._scatter(node)
            if node in self._gathers:
                self._check(node)
            if node in self._stored:
                kernel = self._indexer().fill(node, partial(Element, self._stored[node]))
                self._blocks[self._facts.scopes[node]].append(kernel)

    def _prerequisites(self, node: Node) -> Sequence[Node]:
        # Whatever a scan takes from outside, other scans included, is complete before it starts.
        return scans.Scan.of(node).inputs if node.op is Op.SCAN else values_used(node)

    def _write(self, write: Write, target: Callable[[Position], Element]) -> None:
        self._require(write.value)
        self._blocks[write.scope].append(self._indexer().fill(write, target))

    def _scan(self, node: Node) -> None:
        scan, results = scans.Scan.of(node), build.results(node)
        counter, count = self._facts.counters[scan.step], len(scan.emitted)
        writes, homes = self._writes[node], list(map(self._home, scan.updates))
        emitted, updates = writes[:count], writes[count : len(results)]
        self._homes |= zip(results[count:], homes, strict=True)
        for home, start in zip(homes, writes[len(results) :], strict=True):
            self._write(start, partial(Element, home))
        for stack, write in zip(results, emitted, strict=False):
            self._write(write, partial(_entry, self._home(stack), counter.expr))
        self._move_on(dict(zip(homes, updates, strict=True)), node)
        body = tuple(self._blocks.pop(scan.step))
        self._blocks[self._facts.scopes[node]].append(Scan(counter, body))

    def _move_on(self, updates: Mapping[Buffer, Write], scan: Node) -> None:
        """Give each carry its next value, without overwriting one that is still to be read."""
        block = self._blocks[scan.operands[0]]
        self._require(*(update.value for update in updates.values()))
        direct = {
            home: self._indexer().fill(update, partial(Element, home))
            for home, update in updates.items()
            if update.value not in self._stored
        }
        last: list[Kernel] = []
        for home, update in updates.items():
            readers = [kernel for kernel in direct.values() if home in buffers_in(kernel)]
            if home in direct and len(readers) == 1 and not reads_elsewhere(direct[home], home):
                last.append(direct[home])
                continue
            new = self._stored.get(update.value)
            if new is None:
                new = Buffer(Role.SCRATCH, update.value.dtype, update.value.shape)
                self._write(update, partial(Element, new))
            axes, index = new_axes("a", new.shape)
            copy = Element(home, index), Element(new, index)
            last.append(self._indexer().kernel(axes, *copy, origin=scan))
        # A copy may overwrite a carry that a direct update reads, so the copies come last.
        block += sorted(last, key=lambda kernel: kernel not in direct.values())

    def _check(self, gather: Node) -> None:
        """Record the largest index that is out of range. The gather itself clamps it."""
        (table, indices), indexer = gather.operands, self._indexer()
        zero, none, least = (Constant(number, DType.I64) for number in (0, NO_FAULT, NO_FAULT + 1))
        last = Index(table.shape[0] - 1, DType.I64)
        fault = Element(self._faults, (self._gathers[gather],))

        def worst_index() -> Kernel:
            axes, index = indexer.axes("k", indices.shape)
            value = Apply(Op.CAST, (indexer.element(indices, index),), DType.I64)
            outside = apply(Op.ADD, apply(Op.CMPLT, value, zero), apply(Op.CMPLT, last, value))
            found = apply(Op.WHERE, outside, apply(Op.MAX, value, least), none)
            worst = apply(Op.MAX, fault, Total(DType.I64))
            return indexer.kernel((), fault, worst, Reduction(Op.MAX, axes, found), gather)

        scope = self._facts.scopes[indices]
        kernel = indexer.splitting(worst_index)
        self._blocks[Time.CALL if scope is Time.LOAD else scope].append(kernel)

    def _scatter(self, node: Node) -> None:
        """Combine the rows one after another, since any two may name the same place."""
        (values, indices), indexer, table = node.operands, self._indexer(), self._home(node)
        self._zero(node, Time.CALL)
        (picks, pick), (axes, within) = new_axes("n", indices.shape), new_axes("a", node.shape[1:])
        row = axis("row", node.shape[0])
        target = Element(table, (row.expr, *within))
        op = Op.MAX if node.attrs["name"] == "scatter_max" else Op.ADD
        total = apply(op, target, indexer.element(values, (*pick, *within)))
        position = indexer.element(indices, pick)
        kernel = indexer.kernel(axes, target, total, origin=node)
        item: Item = replace(kernel, bindings=(*kernel.bindings, (row, position)))
        for counter in reversed(picks):
            item = Nest(counter, Index(extent(counter), DType.I64), None, (item,))
        self._blocks[Time.CALL].append(item)

    def _run(self, block: Block, scope: Scope) -> None:
        for item in block:
            if isinstance(item, Loop):
                self._loop(item, scope)
                continue
            self._require(item)
            if item.op is Op.STORE:
                self._store(item, scope)
            elif item.op is Op.MMA:
                self._mma(item, scope)

    def _loop(self, loop: Loop, scope: Scope) -> None:
        counter = loop.counter
        self._require(counter)
        for alloc in loop.private:
            self._zero(alloc, counter)
        self._run(loop.body, counter)
        indexer = self._indexer()
        count = indexer.element(counter.operands[0], ())
        if not isinstance(count, Constant):
            copy = Element(self._new_buffer(counter.operands[0], scope), ())
            self._blocks[scope].append(indexer.kernel((), copy, count))
            count = copy
        body = tuple(self._blocks.pop(counter, ()))
        nest = Nest(self._facts.counters[counter], count, counter.attrs["axis"], body)
        self._blocks[scope].append(nest)

    def _store(self, store: Node, scope: Scope) -> None:
        (access,), (write,), indexer = accesses(store), self._writes[store], self._indexer()
        kernel = indexer.fill(write, lambda index: indexer.memory(access, sum(index)))
        self._blocks[scope].append(kernel)

    def _mma(self, mma: Node, scope: Scope) -> None:
        indexer = self._indexer()
        (*axes, depth), (i, j, k) = new_axes("a", (TILE,) * 3)
        c, a, b = (
            indexer.memory(tile, row * (tile.stride or 0) + column)
            for tile, (row, column) in zip(accesses(mma), ((i, j), (i, k), (k, j)), strict=True)
        )
        product = apply(Op.MUL, *(Apply(Op.CAST, (each,), DType.I32) for each in (a, b)))
        total = apply(Op.ADD, c, Total(DType.I32))
        self._blocks[scope].append(
            indexer.kernel(tuple(axes), c, total, Reduction(Op.ADD, (depth,), product), mma)
        )

    def _zero(self, alloc: Node, scope: Scope) -> None:
        axes, index = new_axes("a", alloc.shape)
        target = Element(self._home(alloc), index)
        self._blocks[scope].append(self._indexer().kernel(axes, target, Constant(0, alloc.dtype)))


def _entry(stack: Buffer, position: Size, index: Position) -> Element:
    return Element(stack, (position, *index))


def _port(role: Role, node: Node, name: str) -> Buffer:
    return Buffer(role, node.dtype, node.shape, name)


def _loops(block: Block) -> list[Loop]:
    outer = [item for item in block if isinstance(item, Loop)]
    return outer + [inner for loop in outer for inner in _loops(loop.body)]


def _needs_check(node: Node) -> bool:
    if node.op is not Op.GATHER:
        return False
    table, indices = node.operands
    low, high = indices.interval
    return not (at_most(0, low) and at_most(high + 1, table.shape[0]))


def _literal(node: Node) -> Any:
    return node.attrs["value"] if node.op is Op.CONST else [_literal(n) for n in node.operands]
