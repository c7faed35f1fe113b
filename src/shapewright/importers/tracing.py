"""The state of one trace: its symbols, its weights, its slots and the stages so far."""

from __future__ import annotations

import hashlib
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.dims import Size
from shapewright.importers import segments
from shapewright.importers.code import Compiler
from shapewright.importers.folding import MAX_SYMBOLIC_ELEMENTS, Folder
from shapewright.importers.sizes import Sizes
from shapewright.importers.stages import (
    SYMBOL_VALUES,
    Aspect,
    HostCall,
    Output,
    Pattern,
    Probe,
    Segment,
    Slots,
    Stage,
)
from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.nodes import DType, Node, Op, Shape, post_order
from shapewright.ir.tensor import Tensor, scalar, stack

MAX_SPECIALISED_ELEMENTS = 2**16

_DTYPES = {each: dtype for dtype, each in NUMPY_DTYPES.items()}
_JOINS = frozenset({Op.RESHAPE, Op.CONCAT, Op.STACK, Op.EXPAND})
_current: ContextVar[Tracer] = ContextVar("tracer")


class NeedsDataError(Exception):
    """A trace that has only shapes has met something that depends on data."""


class NeedsStepError(Exception):
    """The body of a scan needs, as a number, something that differs from step to step."""


def tracer() -> Tracer:
    """The trace that is under way."""
    return _current.get()


class Tracer:
    """Without a `compiler`, the slots have only their shapes, and no segment can be run."""

    def __init__(self, slots: Slots, compiler: Compiler | None) -> None:
        self.slots, self._compiler = slots, compiler
        self.sizes = Sizes()
        self.weights: dict[str, Array] = {}
        self.folder = Folder(self.sizes, self.weights)
        self.stages: list[Stage] = []
        self.origins: dict[Node, Span] = {}
        self.live: list[Callable[[], Iterable[Node]]] = []
        """Each gives nodes that the rest of the graph will use, so that segments keep them."""
        self.stored: dict[Node, str] = {}
        """The slot of each node that has one, and that later segments read from it."""
        self._constant_slots: dict[Node, str] = {}
        """Those of nodes that depend on no data. Read from a slot, a 0 would be no offset."""
        self.draws = 0
        """How many random keys have been made."""
        self.nodes = 0
        """How many of the graph's nodes have been translated."""
        self.host_results: dict[object, Any] = {}
        self.steps: list[Segment | HostCall] = []
        """Those of the stage that is under way."""
        self._patterns: list[Pattern] = []
        self._guards_stated = 0

    @property
    def compiler(self) -> Compiler:
        if self._compiler is None:
            raise NeedsDataError(self.sizes.asker)
        return self._compiler

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def weight(self, array: Array, name: str | None = None) -> Tensor:
        """A constant. One that has no name of its own is named by its contents."""
        if name is None:
            digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
            name = f"constant.{digest.hexdigest()[:32]}"
        self.weights[name] = np.asarray(array, order="C")
        return Tensor(build.weight(name, _DTYPES[array.dtype], array.shape))

    def slot(self, name: str, shape: Shape) -> Tensor:
        """The array in a slot, as a tensor."""
        node = build.input(name, _DTYPES[self.slots[name].dtype], shape)
        self.stored[node] = name
        return Tensor(node)

    def expect(self, numbers: Sequence[int], names: Sequence[str | None]) -> Shape:
        """State what the next probe saw. Positive numbers that have a name become symbols."""
        sizes = tuple(
            self.sizes.new(name, number) if name and number in SYMBOL_VALUES else number
            for number, name in zip(numbers, names, strict=True)
        )
        self._patterns.append(tuple(n if isinstance(n, int) else str(n) for n in sizes))
        return sizes

    def symbol_names(self, count: int) -> list[str]:
        """After the node, so that traces which differ elsewhere can still share their code."""
        return [f"N{self.nodes}"] * count

    def observe(self, node: Node, *, as_sizes: bool) -> Array:
        """The node's value, whatever it takes. Its elements may be sizes.

        What depends on data is computed now. With `as_sizes` each positive integer of it is a new
        symbol, and otherwise the rest of the trace holds only for these very values.
        """
        if (folded := self.folder.fold(node, symbolic=True)) is not None:
            return folded
        if node.free:
            raise NeedsStepError
        parts = self._unknown_parts(node) if as_sizes else [node]
        shapes = [[self.sizes.fixed(size) for size in each.shape] for each in parts]
        most = MAX_SYMBOLIC_ELEMENTS if as_sizes else MAX_SPECIALISED_ELEMENTS
        if (count := max(map(math.prod, shapes))) > most:
            message = (
                f"it needs {count:,} computed numbers while compiling, and the limit is {most:,}"
            )
            raise ShapewrightError("E_RESOURCE", message)
        names = self.store(parts, keep_live=True)
        self.end_stage([Probe(name, Aspect.SIZES if as_sizes else Aspect.BYTES) for name in names])
        for part, name in zip(parts, names, strict=True):
            array = self.slots[name]
            if as_sizes:
                sizes = self.expect(array.ravel().tolist(), self.symbol_names(array.size))
                stated = stack([scalar(each, part.dtype) for each in sizes])
            else:
                self._patterns.append(array.tobytes())
                stated = self.weight(array.copy())
            self.folder.learn(part, stated.reshape(part.shape).node)
        folded = self.folder.fold(node, symbolic=True)
        return self.observe(node, as_sizes=False) if folded is None else folded

    def store(self, wanted: Sequence[Node], *, keep_live: bool) -> list[str]:
        """The slot of each node. Those that have none yet are computed by a new segment."""
        compiler = self.compiler
        if any(node.free for node in wanted):
            raise NeedsStepError
        slots = ChainMap(self.stored, self._constant_slots)
        if missing := [node for node in wanted if node not in slots]:
            if keep_live:
                live = (node for nodes in self.live for node in nodes())
                missing += segments.worth_storing(missing, live, self.stored)
            segment = self._segment(list(dict.fromkeys(missing)), compiler, keep_live)
            segment(self.slots, self.sizes.examples)
            self.steps.append(segment)
        return [slots[node] for node in wanted]

    def new_slot(self) -> str:
        name = f"slot {len(self.slots)}"
        while name in self.slots:
            name += "'"
        self.slots[name] = np.empty(0)
        return name

    def note_origin(self, roots: Iterable[Node], span: Span) -> None:
        """Whatever under `roots` has no origin yet comes from `span`."""
        origins = self.origins
        for node in post_order(roots, lambda each: () if each in origins else each.operands):
            origins.setdefault(node, span)

    def end_stage(self, probes: Sequence[Probe], outputs: Sequence[Output] | None = None) -> None:
        guards = tuple(self.sizes.guards[self._guards_stated :])
        last = None if outputs is None else tuple(outputs)
        self.stages.append(
            Stage(tuple(self._patterns), guards, tuple(self.steps), tuple(probes), last)
        )
        self._patterns, self.steps, self._guards_stated = [], [], len(self.sizes.guards)

    def _unknown_parts(self, root: Node) -> list[Node]:
        """Of a shape that is joined from several sizes, only some may depend on data."""

        def parts(node: Node) -> list[Node]:
            is_widened = node.op is Op.CAST and node.operands[0].dtype is DType.I32
            if node in self.stored or not (node.op in _JOINS or is_widened):
                return []
            return [x for x in node.operands if self.folder.fold(x, symbolic=True) is None]

        return [node for node in post_order([root], parts) if not parts(node)]

    def _segment(self, wanted: Sequence[Node], compiler: Compiler, is_inner: bool) -> Segment:
        read = [node for node in segments.cone(wanted, self.stored) if node in self.stored]
        module, witnesses = segments.cut(
            {f"input{number}": node for number, node in enumerate(read)},
            {f"output{number}": node for number, node in enumerate(wanted)},
            self.sizes,
            self.origins,
            self.weights,
        )
        hints = {name: self.sizes.examples[name] for name in module.signature.symbols}
        code = compiler.code_for(module, {key: self.weights[key] for key in module.state}, hints)
        inputs = tuple(self.stored[node] for node in read)
        outputs = tuple(self.new_slot() for _ in wanted)
        dependent = segments.dependent(wanted, self.stored)
        for node, slot in zip(wanted, outputs, strict=True):
            (self.stored if node in dependent else self._constant_slots)[node] = slot
        is_small = is_inner and Segment.counts_as_small(list(map(_bytes, (*read, *wanted))))
        return Segment(code, inputs, tuple(witnesses), outputs, is_small)


def _bytes(node: Node) -> Size:
    return build.element_count(node.shape) * node.dtype.itemsize
