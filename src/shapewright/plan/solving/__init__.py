"""Turns a graph into a plan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from shapewright.diagnostics import combine
from shapewright.operators import Registry
from shapewright.plan.graph import Graph
from shapewright.plan.limits import Limits
from shapewright.plan.overrides import Overrides, read_overrides
from shapewright.plan.plan import Plan
from shapewright.plan.solving import structure
from shapewright.plan.solving.contracts import check_dtypes
from shapewright.plan.solving.extraction import (
    ForcedError,
    UndeterminedError,
    VaryingError,
    extract,
)
from shapewright.plan.solving.network import Network
from shapewright.solver import UnexplainedError, UnsatisfiableError

UNSOLVED = (UnexplainedError, UnsatisfiableError, UndeterminedError, VaryingError, ForcedError)


def solve(graph: Graph, *, registry: Registry | None = None, limits: Any = None) -> Plan:
    """Check a graph and solve its shapes. All faults that are found are raised together."""
    plan = solve_shapes(graph, registry, limits)
    if any(node.overrides.ties or node.overrides.shares for node in plan.nodes):
        _ = plan.state  # Only the state shows whether tied tensors have one shape.
    return plan


def solve_shapes(graph: Graph, registry: Registry | None, limits: Any) -> Plan:
    """As `solve`, without tracing the operators for their state."""
    registry, limits = Registry.of(registry), Limits.of(limits)
    structure.check_size(graph, limits)
    check_dtypes(graph.dtype, graph.inputs)
    if faults := list(structure.naming_faults(graph)):
        raise combine(faults)
    overrides, bad_overrides = read_overrides(graph)
    faults = [*structure.unused_parts(graph), *bad_overrides]
    if not faults and (plan := try_solving(graph, overrides, registry, limits)):
        return plan

    # Reasons cost time, so they are kept only when solving again to explain a failure.
    from shapewright.plan.solving.explanation import Variants, explain

    variants = Variants(graph, overrides, registry, limits)
    raise combine([*faults, *explain(variants, only_conflicts=bool(faults))])


def try_solving(
    graph: Graph, overrides: Mapping[str, Overrides], registry: Registry, limits: Limits
) -> Plan | None:
    """The plan of a well-formed graph, or None if its dtypes or shapes are at fault."""
    try:
        network = Network(graph, overrides, registry, explain=False)
        return None if network.faults or network.mistyped else extract(network, limits)
    except UNSOLVED:
        return None
