"""Solves a graph, or a changed copy of it, with reasons, and sorts what went wrong by place."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from shapewright.diagnostics import Note, ShapewrightError, listed
from shapewright.dims import Symbol, symbols_of
from shapewright.operators import Call, Registry, Shapes, bind_arguments
from shapewright.operators.binding import EXPLICIT
from shapewright.plan.graph import Graph, Node, Stated
from shapewright.plan.limits import Limits
from shapewright.plan.overrides import Overrides
from shapewright.plan.solving.extraction import (
    ForcedError,
    UndeterminedError,
    VaryingError,
    extract,
)
from shapewright.plan.solving.network import Network, Statement
from shapewright.plan.solving.sites import Site, origin_of
from shapewright.solver import Claim, Conflict, Fact, UnsatisfiableError

# Experiments stop after so many nodes have been solved, so that an error comes within a second.
NODE_BUDGET = 8000
LEAST_EXPERIMENTS, MOST_EXPERIMENTS = 6, 150


@dataclass
class Failure:
    """What is wrong at one site: conflicts, or else a finished `error` that rests on `facts`."""

    site: Site
    conflicts: list[Conflict] = field(default_factory=list)
    error: ShapewrightError | None = None
    facts: tuple[Fact, ...] = ()
    concerns_symbols: bool = False  # It would go away if no size varied.

    @property
    def code(self) -> str:
        return self.error.code if self.error else self.conflicts[0].claim.code


@dataclass
class Attempt:
    """A graph as far as it could be solved. `failures` is keyed by `place_of` their sites."""

    network: Network
    failures: dict[Hashable, Failure]
    is_ambiguous: bool = False

    @property
    def graph(self) -> Graph:
        return self.network.graph

    def mends(self, place: Hashable, earlier: Attempt) -> bool:
        """Whether the failure at `place` is gone, and none has come in its stead."""
        is_well_typed = set(self.network.mistyped) <= set(earlier.network.mistyped)
        return is_well_typed and self.failures.keys() <= earlier.failures.keys() - {place}


class Variants:
    """Solves variants of one graph, within a budget."""

    def __init__(
        self, graph: Graph, overrides: Mapping[str, Overrides], registry: Registry, limits: Limits
    ) -> None:
        self.registry = registry
        self._overrides = overrides
        self._limits = limits
        affordable = NODE_BUDGET // (len(graph.nodes) + 1)
        self._left = min(max(affordable, LEAST_EXPERIMENTS), MOST_EXPERIMENTS)
        self.original = self._solve(graph, ())

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def attempt(self, graph: Graph | None, unknowns: Sequence[Symbol] = ()) -> Attempt | None:
        """Solve a variant, in which `unknowns` are to be solved for; None if that cannot be."""
        if graph is None or self.is_spent:
            return None
        self._left -= 1
        with refusals_ignored():
            return self._solve(graph, unknowns)
        return None

    def _solve(self, graph: Graph, unknowns: Sequence[Symbol]) -> Attempt:
        network = Network(graph, self._overrides, self.registry, explain=True, unknowns=unknowns)
        failures: dict[Hashable, Failure] = {}
        for view, error in network.problem.failures:
            ranks = tuple(filter(None, (view.slots[port].fact for port in view.inputs)))
            failures.setdefault(place_of(view), Failure(view, error=error, facts=ranks))
        for conflict in network.system.conflicts:
            site = conflict.claim.site
            failures.setdefault(place_of(site), Failure(site)).conflicts.append(conflict)
        if failures:
            return Attempt(network, failures)
        try:
            extract(network, self._limits)
        except UndeterminedError:
            return Attempt(network, {}, is_ambiguous=True)
        except (UnsatisfiableError, ForcedError, VaryingError, ShapewrightError) as error:
            failure = _late_failure(network, error)
            return Attempt(network, {place_of(failure.site): failure})
        return Attempt(network, {})


def refusals_ignored() -> AbstractContextManager[None]:
    """Ends an experiment that raises anything.

    A user's operator is given values in it that the user never wrote, or an argument that is still
    unknown. What it raises then says nothing about the network, whose own fault must be reported.
    """
    return suppress(Exception)


def explicit_arguments(call: Call) -> dict[str, Any]:
    """The arguments that the user wrote."""
    return {name: call.args[name] for name, origin in call.given.items() if origin == EXPLICIT}


def place_of(site: Site) -> Hashable:
    """What identifies a site in every variant of a graph."""
    if isinstance(site, Shapes):
        return str(site.node.id)
    return (site.kind, site.ref) if isinstance(site, Statement) else site


def with_arguments(
    graph: Graph, nodes: Iterable[Node], name: str, value: Any, /, **others: Any
) -> Graph | None:
    """The graph in which these nodes are given an argument; None if one does not accept it."""
    changed = {}
    for node in nodes:
        old, call = node.call, None
        given = explicit_arguments(old) | {name: value} | others
        with refusals_ignored():
            count = len(node.inputs)
            call = bind_arguments(old.operator, (), given, policy=old.policy, input_count=count)
        if call is None or call.outputs != old.outputs:
            return None
        changed[node.id] = node._replace(call=call)
    return replace(graph, nodes=[changed.get(node.id, node) for node in graph.nodes])


def with_shape(graph: Graph, statement: Statement, shape: Stated) -> Graph:
    """The graph in which a statement has another shape."""

    def restated(each: Any) -> Any:
        is_meant = each.shape == statement.shape and each.ref == statement.ref
        return each._replace(shape=shape) if is_meant else each

    if statement.kind == "input":
        changed = graph.inputs[statement.name]._replace(shape=shape)
        return replace(graph, inputs={**graph.inputs, statement.name: changed})
    outputs = {name: restated(each) for name, each in graph.outputs.items()}
    return replace(graph, outputs=outputs, annotations=list(map(restated, graph.annotations)))


def _needs(network: Network, claims: Sequence[Claim]) -> list[Note]:
    """What each claim asks of the symbols."""
    notes = []
    for claim in claims[:6]:
        origin = origin_of(claim.site)
        left, right = map(network.system.resolve, (claim.left, claim.right))
        left, right = (right, left) if type(left) is int and not claim.demand else (left, right)
        need = f"{left} to be {claim.demand}{right}"
        notes.append(Note(f"{origin.name} needs {need}", origin.span))
    return list(dict.fromkeys(notes))


def _late_failure(network: Network, error: Exception) -> Failure:
    """A fault that shows only when the plan is read off."""
    claims: Sequence[Claim]
    if isinstance(error, VaryingError):
        claims, names = [error.claim], listed(sorted(symbols_of(error.size)))
        need = f"{origin_of(error.claim.site).name} needs {error.claim.what} to be fixed"
        message = f"{need}, but it would be {error.size}, which varies at run time"
        fix = f"write a number for {names} in the shape that has it, or pool that axis away first"
    elif isinstance(error, ForcedError):
        symbol, value = next(iter(error.requirements.forced.items()))
        claims = error.requirements.domains[symbol].claims
        message = f"{symbol} is meant to vary, but the network works only if it is {value}"
        fix = f'write {value} in place of {symbol}, or "?" to have it solved'
    elif isinstance(error, UnsatisfiableError):
        claims, system = error.claims, network.system
        sides = (system.resolve(side) for claim in claims for side in (claim.left, claim.right))
        varying = {symbol for side in sides for symbol in symbols_of(side)} - system.unknowns.keys()
        message, fix = f"no value of {listed(sorted(varying))} suits the whole network", None
    else:
        assert isinstance(error, ShapewrightError)
        return Failure(network.views.get(error.node or ""), error=error)
    notes = () if isinstance(error, VaryingError) else _needs(network, claims)
    fault = ShapewrightError("E_CONSTRAINT", message, notes=notes, fix=fix)
    facts = (network.system.fact(claims),) if claims else ()
    return Failure(
        claims[0].site if claims else None, error=fault, facts=facts, concerns_symbols=True
    )
