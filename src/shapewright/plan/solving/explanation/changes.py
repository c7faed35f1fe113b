"""A change of the layers around one node, made to the graph and to the text alike."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shapewright.diagnostics import Edit, ShapewrightError, Span
from shapewright.dims import Expr
from shapewright.operators import Registry, bind_arguments
from shapewright.plan.graph import Graph, Node, Ref
from shapewright.plan.solving.explanation.attempts import explicit_arguments
from shapewright.plan.solving.explanation.edits import (
    WrittenCall,
    as_written,
    is_expression,
    lies_in,
    literal,
    written_call,
)

_COMMUTATIVE = ("add", "mul")


@dataclass(frozen=True)
class Layer:
    """A call to be added, of an operator that maps one tensor to one."""

    alias: str
    positional: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def text(self, tensor: str = "") -> str:
        """The call, of `tensor` or else of the current tensor."""
        named = (f"{name}={literal(value)}" for name, value in self.keywords.items())
        parts = (tensor, *map(str, self.positional), *named)
        return f"{self.alias}({', '.join(filter(None, parts))})"


def through(layers: Sequence[Layer], tensor: str = "") -> str:
    """The text of a tensor that has passed through some layers."""
    for layer in layers:
        tensor = layer.text(tensor)
    return tensor


@dataclass(frozen=True)
class Change:
    """Layers `before` some of a node's inputs or `after` its result, or another operator for it.

    `advice` says it in words, with `{where}` for the place.
    """

    node: Node
    advice: str
    before: Mapping[str, Sequence[Layer]] = field(default_factory=dict)
    after: Sequence[Layer] = ()
    alias: str | None = None

    def applied(self, graph: Graph, nodes: Sequence[Node], registry: Registry) -> Graph | None:
        """The graph with this change made at each of `nodes`; None if a call is not valid."""
        changed, made = {node.id for node in nodes}, []
        try:
            for node in graph.nodes:
                made += self._in_place_of(node, registry) if node.id in changed else [node]
        except ShapewrightError:
            return None
        return replace(graph, nodes=made)

    def edits(self, graph: Graph) -> list[Edit]:
        """The edits that make this change; none if the text is not plain enough to be sure."""
        span, written = self.node.span, written_call(self.node)
        if span is None or graph.frontend != "python_config@1" or not self._can_be_written(span):
            return []
        if self.after:
            return [Edit(span, through(self.after, span.text))] if is_expression(span) else []
        if written is None:
            return []
        edits = []
        if self.alias and isinstance(written.syntax, ast.Call):
            if any(isinstance(value, ast.Tuple | ast.List) for value in written.values.values()):
                return []  # It has an entry for each axis at the old rank.
            edits.append(Edit(written.span_of(written.syntax.func), self.alias))
        if self.before and not written.tensors:
            (layers,) = self.before.values()
            return [*edits, written.on_result_of(through(layers))]
        if (texts := self._operand_texts(graph, written)) is None:
            return []
        if self.alias and isinstance(written.syntax, ast.BinOp):
            return [Edit(span, f"{self.alias}({', '.join(texts)})")]
        pairs = zip(map(written.span_of, written.tensors), texts, strict=True)
        return edits + [Edit(old, new) for old, new in pairs if old.text != new]

    def _in_place_of(self, node: Node, registry: Registry) -> list[Node]:
        made: list[Node] = []

        def passed(ref: Ref, layers: Sequence[Layer]) -> Ref:
            for layer in layers:
                call = bind_arguments(registry.get(layer.alias), layer.positional, layer.keywords)
                inputs = {call.operator.inputs[0].name: ref}
                made.append(Node(f"{node.id} {len(made)} {layer.alias}", call, inputs))
                ref = Ref(made[-1].id, call.outputs[0])
            return ref

        inputs = {port: passed(ref, self.before.get(port, ())) for port, ref in node.inputs.items()}
        call = node.call
        if self.alias:
            given = {name: as_written(value) for name, value in explicit_arguments(call).items()}
            call = bind_arguments(registry.get(self.alias), (), given, policy=call.policy)
        changed = node._replace(call=call, inputs=inputs)
        if not self.after:
            return [*made, changed]
        # The last layer takes over the node's id, by which all else refers to the result.
        made.append(changed._replace(id=f"{node.id} itself"))
        passed(Ref(made[-1].id, call.outputs[0]), self.after)
        return [*made[:-1], made[-1]._replace(id=node.id)]

    def _can_be_written(self, span: Span) -> bool:
        """Not if a macro shadows one of the operators, or a size may have no name in the text."""
        layers = [layer for each in (*self.before.values(), self.after) for layer in each]
        aliases = "|".join(filter(None, [self.alias, *(layer.alias for layer in layers)]))
        shadow = rf"^\s*((def|from .*)\s+({aliases})\b|({aliases})\s*=\s*shared\b)"
        has_size = any(isinstance(value, Expr) for layer in layers for value in layer.positional)
        return not has_size and not re.search(shadow, span.source.text, re.MULTILINE)

    def _operand_texts(self, graph: Graph, written: WrittenCall) -> list[str] | None:
        """The tensors of the call as they should be written, in order.

        A layer that is added to one becomes the current tensor, which a later one may read.
        """
        spans = list(map(written.span_of, written.tensors))
        layers = [self.before.get(port, ()) for port in self.node.inputs]
        texts = [through(each, span.text) for span, each in zip(spans, layers, strict=False)]
        first = next((k for k, each in enumerate(layers) if each), len(layers))
        if not any(_reads_current(graph, span) for span in spans[first + 1 :]):
            return texts
        if self.node.call.operator.alias in _COMMUTATIVE and type(written.tensors[0]) is ast.Name:
            needs_brackets = not (self.alias or isinstance(written.tensors[1], ast.Call))
            return [f"({texts[1]})" if needs_brackets else texts[1], texts[0]]
        return None


def _reads_current(graph: Graph, operand: Span) -> bool:
    """Whether the first node that an operand's text makes may take the current tensor."""
    node = next((node for node in graph.nodes if lies_in(node.span, operand)), None)
    if node is None or not node.call.operator.uses_current:
        return False
    written = written_call(node)
    return written is None or not written.tensors
