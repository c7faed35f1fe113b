"""A plan as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from shapewright.plan.graph import Ref
from shapewright.plan.nodes import PlanPort, Sizes, format_shape

if TYPE_CHECKING:
    from shapewright.plan.plan import Plan


def format_table(plan: Plan) -> str:
    """The heading, and a row of shapes for each node."""
    rows = [["index", "name", "operation", "input shapes", "output shapes"]]
    for index, node in enumerate(plan.nodes):
        shapes = (_shapes(node.input_sizes), _shapes(node.output_sizes))
        rows.append([str(index), node.id, node.operator.alias, *shapes])
    if not plan.is_chain:
        rows[0].append("from")
        for row, node in zip(rows[1:], plan.nodes, strict=True):
            row.append(", ".join(f"{port}={_source(plan, ref)}" for port, ref in node.refs.items()))
    ends = f"{_contract(plan.inputs, 'x')} -> {_contract(plan.outputs, 'output')}"
    return f"Network: {ends}  dtype={plan.dtype}\n{align(rows)}"


def describe(plan: Plan) -> str:
    """The table, the digest, the requirements and each argument with its origin."""
    lines = [format_table(plan), f"Semantic digest: {plan.semantic_digest}"]
    if plan.requirements:
        lines.append(f"Requirements: {', '.join(plan.requirements)}")
    for node in plan.nodes:
        origins, overrides = node.provenance, node.overrides
        parts = [f"{name}={value!r} ({origins[name]})" for name, value in node.args.items()]
        settings = {
            "init": node.initialization["overrides"] or None,
            "trainable": dict(overrides.trainable) or overrides.trainable_default,
            "tie": node.source.get("tie"),
            "shares": overrides.shares,
        }
        parts += [f"{name}={value}" for name, value in settings.items() if value is not None]
        if parts:
            lines.append(f"{node.id}: {', '.join(parts)}")
    return "\n".join(lines)


def align(rows: Sequence[Sequence[str]]) -> str:
    """Left-aligned columns, two spaces apart."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _shapes(ports: Mapping[str, Sizes]) -> str:
    return ", ".join(f"{port}={format_shape(sizes)}" for port, sizes in ports.items())


def _contract(ports: Mapping[str, PlanPort], lone: str) -> str:
    if list(ports) == [lone]:
        return format_shape(ports[lone].sizes)
    return _shapes({name: port.sizes for name, port in ports.items()})


def _source(plan: Plan, ref: Ref) -> str:
    if ref.node is None:
        return ref.port
    return ref.node if len(plan[ref.node].outputs) == 1 else f"{ref.node}.{ref.port}"
