"""A plan as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Mapping

from shapewright.plan.graph import Ref
from shapewright.plan.nodes import PlanPort, Sizes, format_shape
from shapewright.plan.plan import Plan


def to_mermaid(plan: Plan) -> str:
    """Boxes are `in_<name>`, `n_<id>` and `out_<name>`, so no name can be one of its keywords."""
    lines = _group("Inputs", "in", plan.inputs)
    for node in plan.nodes:
        shapes = f"{_shapes(node.input_sizes)} → {_shapes(node.output_sizes)}"
        lines.append(_box(f"n_{node.id}", f"{node.id}: {node.operator.alias}", shapes))
    lines += _group("Outputs", "out", plan.outputs)
    for node in plan.nodes:
        lines += [_edge(plan, ref, f"n_{node.id}") for ref in node.refs.values()]
    lines += [_edge(plan, port.ref, f"out_{name}") for name, port in plan.outputs.items()]
    return "graph TD\n" + "".join(f"    {line}\n" for line in lines)


def _group(title: str, prefix: str, ports: Mapping[str, PlanPort]) -> list[str]:
    boxes = [_box(f"{prefix}_{name}", name, format_shape(p.sizes)) for name, p in ports.items()]
    return [f"subgraph {title}", *(f"    {box}" for box in boxes), "end"]


def _box(key: str, *rows: str) -> str:
    return f'{key}["{"<br/>".join(map(_escaped, rows))}"]'


def _edge(plan: Plan, ref: Ref, target: str) -> str:
    if ref.node is None:
        return f"in_{ref.port} --> {target}"
    label = f'|"{_escaped(ref.port)}"|' if len(plan[ref.node].outputs) > 1 else ""
    return f"n_{ref.node} -->{label} {target}"


def _shapes(ports: Mapping[str, Sizes]) -> str:
    named = len(ports) > 1
    return ", ".join(f"{port}:" * named + format_shape(sizes) for port, sizes in ports.items())


def _escaped(text: str) -> str:
    """Labels are read as HTML and as Markdown, where `2*H*W` or `_a_` would be emphasis."""
    special = r"[^\w ,:()\[\]+/→-]|(?<![^\W_])_"
    return re.sub(special, lambda found: f"#{ord(found[0])};", text)
