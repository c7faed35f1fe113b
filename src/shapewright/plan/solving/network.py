"""Poses a graph to the solver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.dims import Size, Symbol, substitute, symbols_of
from shapewright.operators import Args, Registry, Shapes
from shapewright.operators.matching import constrain
from shapewright.operators.shapes import Problem
from shapewright.plan.graph import Graph, Measure, Node, Ref, Stated
from shapewright.plan.overrides import Overrides
from shapewright.plan.solving.ties import Ties
from shapewright.solver import BlockedError, Claim, Slot, System, claims_of, deduce, traceable


class Statement(NamedTuple):
    """A shape that the user stated: `kind` is "input", "output" or "annotation"."""

    kind: str
    name: str
    ref: Ref
    shape: Stated
    span: Span | None

    def label(self, axis: int) -> str:
        return f"axis {axis} of {self.name}"


class Network:
    """A graph's tensors and rules, as far as they are solved."""

    def __init__(
        self,
        graph: Graph,
        overrides: Mapping[str, Overrides],
        registry: Registry,
        *,
        explain: bool,
        unknowns: Sequence[Symbol] = (),
    ) -> None:
        self.graph = graph
        self.overrides = overrides
        self.registry = registry
        self.system = System(explain=explain)
        self.problem = Problem(self.system, registry.providers)
        self.slots: dict[Ref, Slot] = {}
        self.dtypes: dict[Ref, str] = {}
        self.views: dict[str, Shapes] = {}
        self.twins: dict[str, Shapes] = {}  # The earlier node whose result each of these reuses.
        self._finished: dict[tuple[object, ...], Shapes] = {}
        self._ties = Ties(self.system, self.views, overrides, graph.dtype)
        self.faults: list[ShapewrightError] = []
        self.mistyped: list[tuple[str, str]] = []  # Nodes, with a port that gets a wrong dtype.
        self.statements = _statements(graph)
        self.input_symbols = [s for s in _symbols(self.statements, "input") if s not in unknowns]
        self._contract_symbols = {*self.input_symbols, *_symbols(self.statements, "output")}
        self._contract_symbols -= {*graph.measures, *unknowns}
        for symbol in [*unknowns, *graph.measures, *_symbols(self.statements, "annotation")]:
            self.name_unknown(symbol)
        for name, each in graph.inputs.items():
            self.dtypes[Ref(None, name)] = each.dtype or graph.dtype
        for statement in self.statements:
            self.state(statement)
        for condition in graph.requirements:
            for claim in claims_of(condition, None, str(condition.size)):
                self.system.require(claim)
        for symbol, measure in graph.measures.items():
            self.measure(symbol, measure)
        for node in graph.nodes:
            self.add(node)
        self._check_annotated_dtypes()
        self.settle()

    def slot(self, ref: Ref) -> Slot:
        slot = self.slots.get(ref)
        if slot is None:
            slot = self.slots[ref] = Slot()
        return slot

    def name(self, ref: Ref) -> str:
        """What the user would call a tensor."""
        if ref.node is None or ref in self.graph.variables:
            return self.graph.variables.get(ref, ref.port)
        call = self.views[ref.node].call
        return f"the {'result' if len(call.outputs) == 1 else ref.port} of {call.operator.alias}"

    def stated(self, ref: Ref) -> Stated | None:
        """What is known of a tensor's shape, if its rank is."""
        axes = self.slots[ref].axes
        resolved = map(self.system.resolve, axes or ())
        return axes and tuple(None if self.system.unknowns_in(size) else size for size in resolved)

    def settle(self) -> None:
        """Deduce all that follows. Ties, then documented defaults, fill in what is left."""
        deduce(self.system)
        while self._ties.equate_shapes():
            deduce(self.system)
        problem = self.problem
        while defaults := problem.stretches or problem.last_resorts or problem.usual_ranks:
            view, rule = defaults.popleft()
            view.separately(rule)
            deduce(self.system)

    def name_unknown(self, symbol: Symbol) -> None:
        """Let a symbol stand for an unknown, unless the inputs or outputs have it."""
        if symbol not in self._contract_symbols and symbol not in self.problem.named:
            label = symbol.name.partition("#")[0]
            self.problem.named[symbol] = self.system.unknown(label, symbol.low, symbol.high)

    def measure(self, symbol: Symbol, measure: Measure) -> None:
        """Let a symbol stand for one extent of a tensor."""
        self.name_unknown(symbol)
        self.system.run(self._measure, symbol, measure)

    def state(self, statement: Statement) -> None:
        """Require a tensor to have a stated shape."""
        system, slot = self.system, self.slot(statement.ref)
        axes: list[Size] = []
        for k, extent in enumerate(statement.shape):
            what = statement.label(k)
            if extent is None:
                axes.append(system.unknown(what))
            else:
                size = substitute(extent, self.problem.named)
                system.require(Claim(statement, what, size, ">=", 1))
                axes.append(traceable(system, size, statement, what))
        if slot.axes is None:
            slot.fill(system, tuple(axes), statement)
        elif len(slot.axes) != len(axes):
            what = f"the rank of {statement.name}"
            slot.refute_rank(system, Claim(statement, what, len(slot.axes), "==", len(axes)))
        else:
            for k, (old, new) in enumerate(zip(slot.axes, axes, strict=True)):
                system.require(Claim(statement, statement.label(k), old, "==", new))

    def _measure(self, symbol: Symbol, measure: Measure) -> None:
        slot = self.slot(measure.ref)
        if slot.axes is None:
            raise BlockedError(slot)
        what = symbol.name.partition("#")[0]
        if -len(slot.axes) <= measure.axis < len(slot.axes):
            unknown = self.problem.named[symbol]
            self.system.require(Claim(measure, what, unknown, "==", slot.axes[measure.axis]))
        else:
            message = f"there is no {what}, as the rank is {len(slot.axes)}"
            self.faults.append(ShapewrightError("E_ARGUMENT", message, span=measure.span))

    def add(self, node: Node) -> None:
        """Check a node's dtypes, and apply its rules."""
        call, slots = node.call, {name: self.slots[ref] for name, ref in node.inputs.items()}
        view = self.views[node.id] = Shapes(self.problem, call, slots, self._dtypes_of(node), node)
        results = [Ref(node.id, name) for name in call.outputs]
        # The short cuts keep no reasons, and cannot meet a shape that was stated of a result.
        if self.system.explain or not self.slots.keys().isdisjoint(results):
            slots.update({ref.port: self.slot(ref) for ref in results})
            constrain(view)
        elif call.operator.keeps_any_shape and not call.open:
            (slots[call.outputs[0]],) = slots.values()
        else:
            self._constrain_once(view, slots)
        for ref in results:
            self.slots.setdefault(ref, slots[ref.port])
            self.dtypes[ref] = view.dtypes[ref.port]
        self.system.propagate()

    def _constrain_once(self, view: Shapes, slots: dict[str, Slot]) -> None:
        """Add the slots of a node's results, and apply its rules unless that was done before.

        Networks repeat themselves. If an earlier node made the same call on the same shapes and
        left nothing undecided, its result is this one's too.
        """
        system, last_resorts = self.system, self.problem.last_resorts
        shapes = [slot.read(system) for slot in slots.values()]
        key = (id(view.call), *view.dtypes.items(), *shapes)
        twin = self._finished.get(key)
        for name in view.outputs:
            slots[name] = Slot() if twin is None else twin.slots[name]
        if twin is not None:
            self.twins[view.node.id], view.sizes, view.recorded = twin, twin.sizes, twin.recorded
            return
        unknowns, undecided = len(system.unknowns), system.waits + len(last_resorts)
        constrain(view)
        if None not in shapes and system.waits + len(last_resorts) == undecided:
            newest = islice(reversed(system.unknowns.values()), len(system.unknowns) - unknowns)
            is_ranked = all(slot.axes is not None for slot in slots.values())
            if is_ranked and all(unknown.value is not None for unknown in newest):
                self._finished[key] = view

    def _dtypes_of(self, node: Node) -> dict[str, str]:
        operator, compute, dtypes = node.call.operator, self.graph.dtype, {}
        for name, ref in node.inputs.items():
            dtype = dtypes[name] = self.dtypes[ref]
            wanted = operator.port(name).dtype
            if wanted != "any" and dtype != (compute if wanted == "compute" else wanted):
                self.mistyped.append((node.id, name))
        for name in node.call.outputs:
            dtype = operator.port(name).dtype
            if operator.output_dtype is not None:
                dtype = operator.output_dtype(Args(**node.call.args))
            dtypes[name] = compute if dtype in ("compute", "any") else dtypes.get(dtype, dtype)
        return dtypes

    def _check_annotated_dtypes(self) -> None:
        for ref, _, dtype, span in self.graph.annotations:
            if dtype is not None and self.dtypes[ref] != dtype:
                message = f"{self.name(ref)} is {self.dtypes[ref]}, not {dtype}"
                self.faults.append(ShapewrightError("E_DTYPE", message, span=span, node=ref.node))


def _statements(graph: Graph) -> list[Statement]:
    inputs = [
        Statement("input", name, Ref(None, name), each.shape, each.span)
        for name, each in graph.inputs.items()
    ]
    outputs = [
        Statement("output", "the output" if name == "output" else name, ref, shape, span)
        for name, (ref, shape, span) in graph.outputs.items()
        if shape is not None
    ]
    annotations = [
        Statement("annotation", graph.variables.get(ref, "the tensor"), ref, shape, span)
        for ref, shape, _, span in graph.annotations
    ]
    return inputs + outputs + annotations


def _symbols(statements: list[Statement], kind: str) -> list[Symbol]:
    shapes = (statement.shape for statement in statements if statement.kind == kind)
    sizes = (size for shape in shapes for size in shape if size is not None)
    return list(dict.fromkeys(symbol for size in sizes for symbol in sorted(symbols_of(size))))
