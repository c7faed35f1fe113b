"""Says why a graph has no plan."""

from __future__ import annotations

from shapewright.diagnostics import ShapewrightError
from shapewright.plan.extraction import UndeterminedError, extract
from shapewright.plan.network import Network
from shapewright.plan.sites import origin_of
from shapewright.plan.solving import UNSOLVED


def explain(graph, overrides, registry, limits, only_conflicts):
    network = Network(graph, overrides, registry, explain=True)
    errors = network.faults + [e.at(s.node.span, s.node.id) for s, e in network.problem.failures]
    for c in network.system.conflicts:
        o = origin_of(c.claim.site)
        errors.append(
            ShapewrightError(
                c.claim.code,
                f"{c.claim.what}: {c.left.value} {c.claim.relation} {c.right.value} fails",
                span=o.span,
            )
        )
    if not errors and not only_conflicts:
        try:
            extract(network, limits)
        except UNSOLVED as error:
            code = "E_AMBIGUOUS" if isinstance(error, UndeterminedError) else "E_CONSTRAINT"
            errors.append(ShapewrightError(code, repr(error)))
    return errors
