"""Looks for a small change that removes a trouble. Each is proved by solving again."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from shapewright.diagnostics import Edit, listed
from shapewright.dims import Size, Symbol
from shapewright.operators import Shapes, bind_arguments
from shapewright.operators.binding import EXPLICIT
from shapewright.operators.rules import per_axis
from shapewright.plan.explanation.attempts import (
    Attempt,
    Laboratory,
    place_of,
    with_arguments,
    with_shape,
)
from shapewright.plan.explanation.chains import suspects
from shapewright.plan.explanation.edits import literal, written_call
from shapewright.plan.graph import Graph, Node, Ref
from shapewright.plan.network import Statement
from shapewright.plan.nodes import format_shape
from shapewright.solver import Claim, deduce, next_value

COLOUR_CHANNELS = (1, 3, 4)
NODES_TRIED = 6
FLATTEN = "flatten"


class Repair(NamedTuple):
    """A fix in words and as edits, and the graph as solved after it."""

    fix: str
    after: Attempt
    edits: Sequence[Edit] = ()


class Repairer:
    """The changes that would remove the trouble at one place, which is reported on `line`."""

    def __init__(
        self, laboratory: Laboratory, attempt: Attempt, place: Hashable, line: int | None
    ) -> None:
        self._line = line
        self._laboratory = laboratory
        self._before = attempt
        self._place = place
        self._graph = attempt.graph
        self._trouble = attempt.troubles[place]
        self._claims, self._shared = suspects(attempt.network, self._trouble)
        sites = [self._trouble.site, *(claim.site for claim in self._claims)]
        self._nodes = list({s.node.id: s.node for s in sites if isinstance(s, Shapes)}.values())
        self._statements = list({id(s): s for s in sites if isinstance(s, Statement)}.values())
        conflicts = self._trouble.conflicts
        self._concerns_rank = not conflicts or conflicts[0].claim.concerns_rank

    def moved_channels(self) -> Repair | None:
        """An input that ends in a colour axis, where a channels-first one would do."""
        for statement in self._statements:
            batch, *extents, last = statement.shape
            if statement.kind != "input" or len(extents) != 2 or last not in COLOUR_CHANNELS:
                continue
            shape = (batch, last, *extents)
            if extents[0] not in COLOUR_CHANNELS and (
                after := self._mended(with_shape(self._graph, statement, shape))
            ):
                advice = f"{format_shape(shape)} would fit; permute(3, 1, 2) converts it"
                return Repair(f"is the input channels-last? {advice}", after)
        return None

    def flattening(self) -> Repair | None:
        """A missing `flatten()`, before the first layer that acts on the last axis alone."""
        site = self._trouble.site
        if not (self._concerns_rank and isinstance(site, Shapes)):
            return None
        if FLATTEN not in self._laboratory.registry:
            return None
        call = bind_arguments(self._laboratory.registry.get(FLATTEN), (), {})
        for node in self._last_axis_layers(site):
            ((port, ref),) = node.inputs.items()
            added = Node(f"before {node.id}", call, {call.operator.inputs[0].name: ref})
            moved = node._replace(inputs={port: Ref(added.id, call.outputs[0])})
            nodes = [
                new for n in self._graph.nodes for new in ([added, moved] if n is node else [n])
            ]
            if after := self._mended(replace(self._graph, nodes=nodes)):
                written = written_call(node)
                edit = written and written.passing_through(FLATTEN)
                fix = f"put {FLATTEN}() before {node.call.operator.alias}{self._where([node])}"
                return Repair(fix, after, [edit] if edit else ())
        return None

    def changed_argument(self) -> Repair | None:
        """Another value for one integer argument."""
        if self._concerns_rank and self._trouble.conflicts:
            return None
        for nodes, name in self._arguments():
            if self._laboratory.is_spent:
                break
            if repair := self._with_other_value(nodes, name):
                return repair
        return None

    def changed_shape(self, *, is_last_hope: bool) -> Repair | None:
        """The nearest stated shapes that work, an output's before an input's.

        An input is usually as it should be, unless it falls between two sizes that work.
        """
        for statement in sorted(self._statements, key=lambda each: each.kind == "input"):
            implicated = {c.what for c in self._claims if c.site is statement}
            axes = [
                axis
                for axis, extent in enumerate(statement.shape)
                if isinstance(extent, int) and statement.label(axis) in implicated
            ]
            symbols = {axis: Symbol(f"axis#{axis}") for axis in axes}
            opened = [symbols[k].expr if k in symbols else e for k, e in enumerate(statement.shape)]
            graph = with_shape(self._graph, statement, tuple(opened))
            found = {}
            for direction in (-1, 1) if axes else ():
                targets = {symbol: statement.shape[axis] for axis, symbol in symbols.items()}
                values = self._solved(graph, targets, (direction,))
                if values is None:
                    continue
                shape = tuple(values.get(symbols.get(k), e) for k, e in enumerate(statement.shape))
                if after := self._mended(with_shape(self._graph, statement, shape)):
                    found[format_shape(shape)] = after
            if len(found) > (0 if is_last_hope or statement.kind != "input" else 1):
                noun = "annotation" if statement.kind == "annotation" else f"{statement.kind} shape"
                fix = f"the {noun} {listed(found, 'or')} would fit"
                return Repair(fix, next(iter(found.values())))
        return None

    def _last_axis_layers(self, site: Shapes) -> list[Node]:
        """Those that lead to the site since the last layer of fixed rank, the earliest first."""
        views, found = self._before.network.views, []
        view: Shapes | None = site
        while view is not None and len(view.node.inputs) == 1:
            operator = view.call.operator
            pattern = operator.inputs[0].pattern
            if view is not site and (pattern is None or pattern.tail is None):
                break
            if pattern and pattern.tail:
                found.append(view.node)
            view = views.get(next(iter(view.node.inputs.values())).node or "")
        return found[::-1][:2]

    def _arguments(self) -> Iterator[tuple[list[Node], str]]:
        """The arguments to try, the likeliest first, each with the nodes that change together."""
        ranked = []
        for node in self._nodes[:NODES_TRIED]:
            for name in node.call.args:
                if (rank := self._suspicion(node, name)) is not None:
                    ranked.append((rank, node, name))
        ranked.sort(key=lambda each: (each[1].id in self._shared, each[0]))
        for rank, node, name in ranked:
            alike = [
                other
                for each, other, key in ranked
                if (each, key, other.call.operator) == (rank, name, node.call.operator)
                and other.id not in self._shared
            ]
            # Two convolutions that each lack padding=1 are likelier than one that lacks 2.
            if name not in node.call.given and len(alike) > 1 and alike[0] is node:
                yield alike, name
            yield [node], name

    def _suspicion(self, node: Node, name: str) -> int | None:
        """Lower for an argument that is likelier to be wrong; None if it is not worth trying."""
        call, origin = node.call, node.call.given.get(name)
        entries = per_axis(call.args[name])
        if {type(entry) for entry in entries} != {int} or name == call.operator.input_count:
            return None
        if origin is None:
            return 2 if name.endswith("padding") else 4 if name == "stride" else None
        if origin != EXPLICIT:
            return None
        if any(claim.what == name and place_of(claim.site) == node.id for claim in self._claims):
            return 0 if node is self._nodes[0] else 1  # The number itself is in the conflict.
        return 3

    def _with_other_value(self, nodes: list[Node], name: str) -> Repair | None:
        calls = [call for call in map(written_call, nodes) if call and call.is_literal(name)]
        editable = {(c.span.source, c.span.start): c for c in calls if len(calls) == len(nodes)}
        operator, old = nodes[0].call.operator, nodes[0].call.args[name]
        # An edit in a loop or a macro changes every node that its text makes.
        group = [
            node
            for node in self._graph.nodes
            if node.call.operator is operator
            and node.span
            and (node.span.source, node.span.start) in editable
        ] or nodes
        arg = operator.args[name]
        olds = {Symbol(f"{name}#{k}", *arg.integer_range): e for k, e in enumerate(per_axis(old))}

        def value(entries: Mapping[Symbol, Size]) -> Any:
            merged = tuple({**olds, **entries}.values())
            return merged if isinstance(old, tuple) else merged[0]

        # A list's entries are tried one at a time, from the last; a pair's go together.
        is_list = arg.kind == "ints"
        for opened in [[symbol] for symbol in reversed(olds)] if is_list else [list(olds)]:
            graph = with_arguments(self._graph, group, name, value({s: s.expr for s in opened}))
            values = self._solved(graph, {symbol: olds[symbol] for symbol in opened}, (1, -1))
            if values is None or (new := value(values)) == old:
                continue
            if after := self._mended(with_arguments(self._graph, group, name, new)):
                text = str(new) if is_list else literal(new)
                edits = [call.setting(name, text) for call in editable.values()]
                return Repair(f"{name}={text} would fit{self._where(nodes)}", after, edits)
        return None

    def _solved(
        self, graph: Graph | None, targets: dict[Symbol, Any], directions: Sequence[int]
    ) -> dict[Any, Size] | None:
        """Values for some unknowns, each as near to its target as it can be in these directions."""
        trial = self._laboratory.attempt(graph, list(targets))
        if trial is None or self._place in trial.troubles:
            return None
        system, values = trial.network.system, {}
        for symbol, target in targets.items():
            unknown = trial.network.problem.named[symbol]
            nearby = (next_value(system, unknown, target, step) for step in directions)
            found = [value for value in nearby if value is not None]
            if not found:
                return None
            values[symbol] = min(found, key=lambda value: abs(value - target))
            system.require(Claim(None, symbol.name, unknown, "==", values[symbol]))
            deduce(system)
        return dict(values)

    def _mended(self, graph: Graph | None) -> Attempt | None:
        after = self._laboratory.attempt(graph)
        return after if after and after.mends(self._place, self._before) else None

    def _where(self, nodes: Sequence[Node]) -> str:
        lines = sorted({node.span.line for node in nodes if node.span})
        if lines == [self._line]:
            return ""
        if not lines:
            return f" in node {listed(node.id for node in nodes)}"
        return f" on line{'s' * (len(lines) > 1)} {listed(lines)}"
