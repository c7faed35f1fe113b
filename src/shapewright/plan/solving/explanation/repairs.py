"""Looks for a small change that removes a failure. Each is proved by solving again."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shapewright.diagnostics import Edit, listed
from shapewright.dims import Size, Symbol
from shapewright.operators import Shapes
from shapewright.operators.binding import EXPLICIT
from shapewright.operators.rules import per_axis
from shapewright.plan.graph import Graph, Node
from shapewright.plan.nodes import format_shape
from shapewright.plan.solving.explanation import proposals
from shapewright.plan.solving.explanation.attempts import (
    Attempt,
    Variants,
    place_of,
    refusals_ignored,
    with_arguments,
    with_shape,
)
from shapewright.plan.solving.explanation.batches import (
    batch_edit,
    has_batch,
    leaves_rank_open,
    without_batch,
)
from shapewright.plan.solving.explanation.chains import suspects
from shapewright.plan.solving.explanation.changes import Change
from shapewright.plan.solving.explanation.edits import literal, written_call
from shapewright.plan.solving.network import Statement
from shapewright.solver import Claim, deduce, next_value

COLOUR_CHANNELS = (1, 3, 4)
NODES_TRIED = 6
FURTHER_TRANSPOSITIONS = 3


class Repair(NamedTuple):
    """A fix in words and as edits, and the graph as solved after it."""

    fix: str
    after: Attempt
    edits: Sequence[Edit] = ()

    def or_else(self, other: Repair | None) -> Repair:
        """This repair, with another that would do as well."""
        return self._replace(fix=f"{self.fix}; or {other.fix}") if other else self


def batch_left_out(
    variants: Variants, before: Attempt, place: Hashable, line: int | None
) -> Repair | None:
    """Shapes without the batch that they begin with: all such, or else those of one line."""
    graph = before.graph
    suspected = [node for node in graph.nodes if has_batch(before.network, node)]
    alone = (_written_alike(graph, node) for node in suspected[:NODES_TRIED])
    for nodes in [suspected, *(each for each in alone if each != suspected)] if suspected else ():
        closed: list[Node] = []
        after = variants.attempt(without_batch(graph, nodes, closed))
        if after is None or not after.mends(place, before):
            continue
        if after.is_ambiguous:
            short = [node for node in nodes if leaves_rank_open(after.network, node)]
            better = variants.attempt(without_batch(graph, nodes, short))
            if better and better.mends(place, before):
                after, closed = better, short
        edits = {_text_of(node): batch_edit(node, closes=node in closed) for node in nodes}
        reached = sum(_text_of(node) in edits for node in graph.nodes)
        is_editable = all(edits.values()) and reached == len(nodes)
        alias = nodes[0].call.operator.alias
        fix = f"leave the batch out{_where(nodes, line)}: {alias} takes the shape of one sample"
        return Repair(fix, after, list(filter(None, edits.values())) if is_editable else ())
    return None


class Repairer:
    """The changes that would remove the failure at one place, which is reported on `line`."""

    def __init__(
        self, variants: Variants, attempt: Attempt, place: Hashable, line: int | None
    ) -> None:
        self._line = line
        self._variants = variants
        self._before = attempt
        self._place = place
        self._graph = attempt.graph
        self._failure = attempt.failures[place]
        self._claims, self._shared = suspects(attempt.network, self._failure)
        sites = [self._failure.site, *(claim.site for claim in self._claims)]
        self._nodes = list({s.node.id: s.node for s in sites if isinstance(s, Shapes)}.values())
        self._statements = list({id(s): s for s in sites if isinstance(s, Statement)}.values())
        conflicts = self._failure.conflicts
        site = self._failure.site
        self._site = site if isinstance(site, Shapes) else None
        self._concerns_rank = not conflicts or conflicts[0].claim.concerns_rank

    def best(self) -> Repair | None:
        """The likeliest repair. A mistake in the order or number of axes explains most."""
        repair = (
            batch_left_out(self._variants, self._before, self._place, self._line)
            or self._moved_channels()
            or self._changed_rank()
            or self._transposition()
        )
        if repair:
            return repair
        broadcast = projection = None
        if site := self._site:
            network = self._before.network
            broadcast = self._first_to_fit(proposals.broadcasts(network, site))
            projection = self._first_to_fit(proposals.projections(network, site))
            if projection and proposals.is_strided(network, site):
                return projection
        found = [*filter(None, (broadcast, self._changed_argument(), projection))][:2]
        if not (broadcast or projection):
            found += filter(None, [self._changed_shape(is_last_hope=not found)])
        return found[0].or_else(found[1] if found[1:] else None) if found else None

    def _moved_channels(self) -> Repair | None:
        """An input that ends in a colour axis, where a channels-first one would do."""
        for statement in self._statements:
            if statement.kind != "input" or len(statement.shape) != 4:
                continue
            batch, height, width, last = statement.shape
            shape = (batch, last, height, width)
            if (
                last in COLOUR_CHANNELS
                and height not in COLOUR_CHANNELS
                and (after := self._mended(with_shape(self._graph, statement, shape)))
            ):
                advice = f"{format_shape(shape)} would fit; permute(3, 1, 2) converts it"
                return Repair(f"is the input channels-last? {advice}", after)
        return None

    def _changed_rank(self) -> Repair | None:
        """An operator for another rank, or a missing layer that leaves a vector."""
        network, site = self._before.network, self._site
        if site is None:
            return None
        if self._failure.concerns_symbols:
            return self._first_to_fit(proposals.image_reductions(network, site))
        if not self._concerns_rank:
            return None
        changes = *proposals.other_rank(network, site), *proposals.reductions(network, site)
        return self._first_to_fit(changes)

    def _transposition(self, further: int = FURTHER_TRANSPOSITIONS) -> Repair | None:
        """Channels at the other end. That it fits is no accident if an exact size was needed."""
        conflicts = self._failure.conflicts
        if self._site is None or (conflicts and self._concerns_rank):
            return None
        is_exact = (
            bool(conflicts)
            and conflicts[0].claim.relation == "=="
            and not self._before.network.system.unknowns_in(conflicts[0].right.value)
        )
        is_likely = self._failure.concerns_symbols or is_exact
        changes = proposals.transpositions(self._before.network, self._site, is_likely=is_likely)
        return self._first_to_fit(changes, further)

    def _first_to_fit(
        self, changes: Iterable[Change], further: int = FURTHER_TRANSPOSITIONS
    ) -> Repair | None:
        """The first change that leaves nothing open, or else the first that mends the failure.

        Failing that, one that does so together with up to `further` transpositions elsewhere.
        """
        trials = []
        for trial in (trial for change in changes for trial in self._trials(change)):
            if trial.after.mends(self._place, self._before) and not trial.after.is_ambiguous:
                return trial
            trials.append(trial)
        for trial in trials:
            if trial.after.mends(self._place, self._before):
                return trial
        for trial in trials if further else ():
            place, failure = next(iter(trial.after.failures.items()), (self._place, None))
            if failure is None or not failure.concerns_symbols or place == self._place:
                continue
            repairer = Repairer(self._variants, trial.after, place, self._line)
            if rest := repairer._transposition(further - 1):
                clash = any(a.span.overlaps(b.span) for a in trial.edits for b in rest.edits)
                is_editable = trial.edits and rest.edits and not clash
                edits = [*trial.edits, *rest.edits] if is_editable else []
                return Repair(f"{trial.fix}; and {rest.fix}", rest.after, edits)
        return None

    def _trials(self, change: Change) -> Iterator[Repair]:
        """A change as an edit, which reaches every node that its text makes, then as advice."""
        fix = change.advice.replace("{where}", _where([change.node], self._line))
        alike = _written_alike(self._graph, change.node)
        for nodes in [alike, [change.node]][: len(alike)]:
            graph = change.applied(self._graph, nodes, self._variants.registry)
            if after := self._variants.attempt(graph):
                yield Repair(fix, after, change.edits(self._graph) if nodes is alike else ())

    def _changed_argument(self) -> Repair | None:
        """Another value for one integer argument."""
        if self._concerns_rank and self._failure.conflicts:
            return None
        for nodes, name in self._arguments():
            if self._variants.is_spent:
                break
            if repair := self._with_other_value(nodes, name):
                return repair
        return None

    def _changed_shape(self, *, is_last_hope: bool) -> Repair | None:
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
        operator, old = nodes[0].call.operator, nodes[0].call.args[name]
        names, entries = operator.keyword_rest or ("", "")
        keywords = nodes[0].call.args[names] if name == entries else ()
        written = filter(None, map(written_call, nodes))
        calls = [call for call in written if all(map(call.is_literal, keywords or [name]))]
        editable = {(c.span.source, c.span.start): c for c in calls if len(calls) == len(nodes)}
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
                key, text = name, str(new) if is_list else literal(new)
                if keywords:  # Each entry is written as a keyword of its own.
                    place = list(olds).index(opened[0])
                    key, text = keywords[place], str(new[place])
                edits = [call.setting(key, text) for call in editable.values()]
                return Repair(f"{key}={text} would fit{_where(nodes, self._line)}", after, edits)
        return None

    def _solved(
        self, graph: Graph | None, targets: dict[Symbol, Any], directions: Sequence[int]
    ) -> dict[Any, Size] | None:
        """Values for some unknowns, each as near to its target as it can be in these directions."""
        trial = self._variants.attempt(graph, list(targets))
        if trial is None or self._place in trial.failures:
            return None
        system, values = trial.network.system, {}
        for symbol, target in targets.items():
            unknown = trial.network.problem.named[symbol]
            nearby = (next_value(system, unknown, target, step) for step in directions)
            found = [value for value in nearby if value is not None]
            if not found:
                return None
            values[symbol] = min(found, key=lambda value: abs(value - target))
            with refusals_ignored():
                system.require(Claim(None, symbol.name, unknown, "==", values[symbol]))
                deduce(system)
        return dict(values)

    def _mended(self, graph: Graph | None) -> Attempt | None:
        after = self._variants.attempt(graph)
        return after if after and after.mends(self._place, self._before) else None


def _text_of(node: Node) -> Hashable:
    """What the nodes have in common that one call in a loop or a macro makes."""
    span = node.span
    return (span.source, span.start, span.end, node.call.operator) if span else node.id


def _written_alike(graph: Graph, node: Node) -> list[Node]:
    text = _text_of(node)
    return [other for other in graph.nodes if _text_of(other) == text]


def _where(nodes: Sequence[Node], line: int | None) -> str:
    """The place of some nodes, for a message that is shown on `line`."""
    lines = sorted({node.span.line for node in nodes if node.span})
    if lines == [line]:
        return ""
    if not lines:
        return f" in node {listed(node.id for node in nodes)}"
    return f" on line{'s' * (len(lines) > 1)} {listed(lines)}"
