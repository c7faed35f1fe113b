"""The rules that concern a whole graph. Those about one node are checked as it is built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from shapewright.ir.calls import check_expansion
from shapewright.ir.format.verifier.axes import check_axes
from shapewright.ir.format.verifier.ordering import order_statements
from shapewright.ir.format.verifier.placement import Placement
from shapewright.ir.format.verifier.races import check_races
from shapewright.ir.format.verifier.structure import check_structure
from shapewright.ir.format.verifier.versions import check_versions
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.nodes import EFFECTS, Node, Op, post_order
from shapewright.ir.program import Program

__all__ = ["verify"]


def verify(
    roots: Sequence[Node],
    outputs: Mapping[str, Node] | None = None,
    asserts: Mapping[str, Node] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Program:
    """Check a graph, place its loads and stores, and return it as a program.

    `roots` must include the nodes that nothing uses, since they too decide where a load runs.
    """
    outputs, asserts = dict(outputs or {}), dict(asserts or {})
    results = [*outputs.values(), *asserts.values()]
    nodes = post_order([*roots, *results])
    limits.check("nodes", len(nodes), "the program")
    check_structure(nodes, results, limits)
    check_expansion([*(node for node in nodes if node.op in EFFECTS), *results], limits)

    placement = Placement(nodes)
    restores = check_versions(nodes, placement)
    check_axes(placement)
    check_races(placement)
    buffers = (node for node in nodes if node.op is Op.BUFFER)
    return Program(
        inputs={node.attrs["name"]: node for node in nodes if node.op is Op.INPUT},
        outputs=outputs,
        buffers=tuple(sorted(buffers, key=lambda node: node.attrs["slot"])),
        body=order_statements(placement, results, restores),
        asserts=asserts,
    )
