"""Describes the places at which claims are made: calls, stated shapes and `.shape` expressions."""

from __future__ import annotations

from typing import TypeAlias

from shapewright.operators import Shapes
from shapewright.plan.graph import Measure
from shapewright.plan.nodes import format_shape
from shapewright.plan.solving.network import Statement
from shapewright.plan.symbols import Origin

# None stands for the requirements of a saved plan.
Site: TypeAlias = Shapes | Statement | Measure | None


def origin_of(site: Site) -> Origin:
    """The name that messages use for a site, its node and its place in the source."""
    if site is None:
        return Origin("the saved plan", None, None)
    if isinstance(site, Shapes):
        node = site.node
        alias = node.call.operator.alias
        return Origin(alias if node.span else f"{alias} (node {node.id})", node.id, node.span)
    if isinstance(site, Measure):
        return Origin("this size", None, site.span)
    kind = "the annotation" if site.kind == "annotation" else f"the {site.kind} shape"
    shape = format_shape([str(size).partition("#")[0] if size else size for size in site.shape])
    named = site.kind != "annotation" and site.name not in ("x", "the output")
    return Origin(f"{kind} {site.name + '=' if named else ''}{shape}", None, site.span)
