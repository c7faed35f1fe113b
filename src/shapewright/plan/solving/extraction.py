"""Reads the plan off a network that the solver has finished with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr, Size, Symbol, symbols_of
from shapewright.operators import Shapes
from shapewright.operators.binding import check_arguments
from shapewright.plan.graph import Ref
from shapewright.plan.limits import Limits
from shapewright.plan.nodes import PlanNode, PlanPort, Sizes
from shapewright.plan.overrides import NO_OVERRIDES
from shapewright.plan.plan import Plan
from shapewright.plan.solving.network import Network
from shapewright.plan.solving.sites import origin_of
from shapewright.solver import BlockedError, Claim, Condition, Requirements, Slot, analyse

# A node's arguments, and the sizes of its inputs and of its outputs.
Solution: TypeAlias = tuple[Mapping[str, Any], Mapping[str, Sizes], Mapping[str, Sizes]]


class UndeterminedError(Exception):
    """Some rank, extent or argument is still unknown."""


class VaryingError(Exception):
    """The left side of `claim` must be a constant, but it is `size`."""

    def __init__(self, claim: Claim, size: Size) -> None:
        super().__init__()
        self.claim, self.size = claim, size


class ForcedError(Exception):
    """The network leaves a symbol only one value."""

    def __init__(self, requirements: Requirements) -> None:
        super().__init__()
        self.requirements = requirements


def extract(network: Network, limits: Limits) -> Plan:
    """The plan, or one of this module's exceptions, or the solver's `UnsatisfiableError`."""
    graph = network.graph
    requirements = analyse(network.system.assumptions, _input_symbols(network))
    if requirements.forced:
        raise ForcedError(requirements)
    reader = _Reader(network, requirements)
    inputs = {name: reader.port(Ref(None, name), plain=False) for name in graph.inputs}
    nodes = tuple([reader.node(view) for view in network.views.values()])
    for claim in network.problem.constants:
        reader.constant(claim, claim.left)
    reader.check_origins(inputs)
    return Plan(
        nodes,
        inputs,
        {name: reader.port(output.ref) for name, output in graph.outputs.items()},
        graph.dtype,
        _detached(requirements),
        {name: ref for ref, name in reversed([*graph.variables.items()])},
        network.registry,
        limits,
        graph.frontend,
    ).within_limits()


def _input_symbols(network: Network) -> list[Symbol]:
    """Those that the inputs state, and those in terms of which their other sizes were solved."""
    shapes = (network.stated(Ref(None, name)) or () for name in network.graph.inputs)
    solved = (sorted(symbols_of(size)) for shape in shapes for size in shape if size is not None)
    return list(dict.fromkeys(chain(network.input_symbols, *solved)))


class _Reader:
    def __init__(self, network: Network, requirements: Requirements) -> None:
        self.network = network
        self.system = network.system
        self.requirements = requirements
        self.simplified: dict[Size, Size] = {}
        self.shapes: dict[Slot, Sizes] = {}
        self.solved: dict[Shapes, Solution] = {}
        self.bindings = {
            ref.node: name for ref, name in reversed([*network.graph.variables.items()])
        }
        # Sizes that a node needs to be equal, and that only the requirements make so.
        self.equated: dict[object, dict[Size, Size]] = {}
        for condition in self.system.assumptions:
            claim = condition.claims[0]
            if condition.is_equation and claim.relation == "==":
                left, right = self.size(claim.left), self.size(claim.right)
                if left != right:
                    old, new = (right, left) if isinstance(left, int) else (left, right)
                    self.equated.setdefault(claim.site, {})[old] = new

    def size(self, size: Size) -> Size:
        size = self.system.resolve(size)
        if type(size) is int:
            return size
        simple = self.simplified.get(size)
        if simple is None:
            if not self.system.is_solved(size):
                raise UndeterminedError
            simple = self.simplified[size] = self.requirements.simplify(size)
        return simple

    def constant(self, claim: Claim, size: Size) -> int:
        value = self.size(size)
        if not isinstance(value, int):
            raise VaryingError(claim, value)
        return value

    def sizes(self, slot: Slot) -> Sizes:
        sizes = self.shapes.get(slot)
        if sizes is None:
            if slot.axes is None:
                raise UndeterminedError
            sizes = tuple([axis if type(axis) is int else self.size(axis) for axis in slot.axes])
            self.shapes[slot] = sizes
        return sizes

    def port(self, ref: Ref, *, plain: bool = True) -> PlanPort:
        slot = self.network.slots[ref]
        sizes = self.sizes(slot)
        if not plain:  # An input keeps its own symbols, even those that must equal others.
            stated = self.network.graph.inputs[ref.port].shape
            sizes = tuple(
                size if own is None else own for own, size in zip(stated, sizes, strict=True)
            )
        return PlanPort(ref, sizes, self.network.dtypes[ref])

    def node(self, view: Shapes) -> PlanNode:
        node, twin = view.node, self.network.twins.get(view.node.id)
        if twin is None:
            solved = self.solved[view] = self.solution(view)
        else:
            solved = self.solved[twin]
        return PlanNode(
            node.id,
            node.call,
            node.inputs,
            *solved,
            view.dtypes,
            self.network.overrides.get(node.id, NO_OVERRIDES),
            node.span,
            node.scope,
            self.bindings.get(node.id),
        )

    def solution(self, view: Shapes) -> Solution:
        node, slots = view.node, view.slots
        input_sizes = {port: self.sizes(slots[port]) for port in node.inputs}
        if equated := self.equated.get(view):
            input_sizes = {
                port: tuple(equated.get(size, size) for size in sizes)
                for port, sizes in input_sizes.items()
            }
        return (
            self.arguments(view) if node.call.open or view.recorded else node.call.args,
            input_sizes,
            {port: self.sizes(slots[port]) for port in node.call.outputs},
        )

    def arguments(self, view: Shapes) -> Mapping[str, Any]:
        call = view.call
        arguments = {**call.args, **view.recorded}
        try:
            for name in call.open:
                if name not in view.recorded:
                    arguments[name] = view[name]
            for name in (*call.open, *view.recorded):
                value = self.argument(view, name, arguments[name])
                arguments[name] = call.operator.args[name].accept(name, value)
            if any(name in call.given for name in call.open):
                check_arguments(call.operator, arguments)
        except BlockedError:
            raise UndeterminedError from None
        except ShapewrightError as error:
            raise error.at(view.node.span, view.node.id) from None
        return arguments

    def argument(self, view: Shapes, name: str, value: Any) -> Any:
        if type(value) is int:
            return value
        if value is ...:
            raise UndeterminedError
        if isinstance(value, tuple | list):
            return tuple(self.argument(view, name, item) for item in value)
        if not isinstance(value, Expr):
            return value
        size = self.size(value)
        if isinstance(size, int) or view.call.operator.args[name].symbolic:
            return size
        raise VaryingError(Claim(view, name, value, "==", value), size)

    def check_origins(self, inputs: Mapping[str, PlanPort]) -> None:
        """A call gives values only to the symbols of the inputs."""
        given = {s for port in inputs.values() for size in port.sizes for s in symbols_of(size)}
        used = [*self.simplified.values(), *(c.size for c in self.requirements.conditions)]
        if stray := sorted({s for size in used for s in symbols_of(size)} - given):
            raise ShapewrightError(
                "E_AMBIGUOUS",
                f"no input determines the size {stray[0]}",
                fix=f"use {stray[0]} in the shape of an input, or write a number",
            )


def _detached(requirements: Requirements) -> Requirements:
    """The same requirements, with nothing that keeps the solver's working alive."""

    def detach(condition: Condition) -> Condition:
        claims = [
            Claim(origin_of(claim.site), claim.what, 0, "==", 0) for claim in condition.claims
        ]
        return condition._replace(claims=tuple(claims[:1]))

    domains = {symbol: type(each)(*each[:4]) for symbol, each in requirements.domains.items()}
    return replace(
        requirements,
        domains=domains,
        relations=[detach(each) for each in requirements.relations],
        conditions=[detach(each) for each in requirements.conditions],
    )
