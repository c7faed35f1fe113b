"""Checks that a graph is well formed, before any shape is looked at."""

from __future__ import annotations

from collections.abc import Iterator

from shapewright.diagnostics import Note, ShapewrightError
from shapewright.operators import NAME
from shapewright.plan.graph import Graph, Node, Ref
from shapewright.plan.limits import Limits


def check_size(graph: Graph, limits: Limits) -> None:
    limits.check("max_nodes", len(graph.nodes), "the number of nodes")
    edges = sum(len(node.inputs) for node in graph.nodes)
    limits.check("max_edges", edges, "the number of edges")


def naming_faults(graph: Graph) -> Iterator[ShapewrightError]:
    """Bad and repeated ids, and references to tensors that do not exist yet."""
    earlier: dict[str, Node] = {}

    def exists(ref: Ref) -> bool:
        if ref.node is None:
            return ref.port in graph.inputs
        return ref.node in earlier and ref.port in earlier[ref.node].call.outputs

    for node in graph.nodes:
        if not isinstance(node.id, str) or not NAME.fullmatch(node.id):
            yield ShapewrightError(
                "E_NAME",
                f"{node.id!r} cannot name a node",
                span=node.span,
                fix="start with a lower-case letter, and go on with those, digits or underscores",
            )
            continue
        for ref in node.inputs.values():
            if not exists(ref):
                message = f"it reads {ref}, which nothing before it makes"
                yield ShapewrightError("E_BINDING", message, span=node.span, node=node.id)
        if node.id in earlier:
            yield ShapewrightError(
                "E_NAME",
                f"two nodes are called {node.id}",
                span=node.span,
                notes=[Note("the first is here", earlier[node.id].span)],
                node=node.id,
            )
        earlier[node.id] = node
    for name, output in graph.outputs.items():
        if not exists(output.ref):
            message = f"the output {name} is {output.ref}, which nothing makes"
            yield ShapewrightError("E_OUTPUT", message, span=output.span)


def unused_parts(graph: Graph) -> Iterator[ShapewrightError]:
    """Inputs that nothing reads, and the last node of each branch that leads nowhere."""
    read = {ref for node in graph.nodes for ref in node.inputs.values()}
    read.update(output.ref for output in graph.outputs.values())
    for name, each in graph.inputs.items():
        if (None, name) not in read and name not in graph.optional:
            yield ShapewrightError("E_BINDING", f"the input {name} is never used", span=each.span)
    used = {ref.node for ref in read}
    for node in graph.nodes:
        if node.id not in used:
            variable = graph.variables.get(Ref(node.id, node.call.outputs[0]))
            yield ShapewrightError(
                "E_BINDING",
                f"{variable or f'the result of {node.call.operator.alias}'} leads to no output",
                span=node.span,
                fix="use it, or remove the call",
                node=node.id,
            )
