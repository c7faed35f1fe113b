"""The shapes that each line of a file produces."""

from __future__ import annotations

from collections.abc import Iterable

from shapewright.diagnostics import Span
from shapewright.lsp.snapshot import Snapshot
from shapewright.plan import Node, Ref, Stated

MAX_SHAPES_SHOWN = 3


def line_hints(snapshot: Snapshot) -> dict[int, str]:
    """For each line that ends a call, the shape of its last node each time that it is reached."""
    last: dict[tuple[int, object], Node] = {}
    for node in _nodes(snapshot):
        for place in snapshot.places(node.span):
            last[place.end_line, _visit(place)] = node
    by_line: dict[int, list[Node]] = {}
    for (line, _), node in last.items():
        by_line.setdefault(line, []).append(node)
    hints = {line: _summary(snapshot, nodes) for line, nodes in by_line.items()}
    return {line: hint for line, hint in sorted(hints.items()) if hint}


def call_shapes(snapshot: Snapshot, line: int, column: int) -> str:
    """The shapes that the call which starts at a position produces; empty if none is known."""
    last = {
        _visit(place): node
        for node in _nodes(snapshot)
        for place in snapshot.places(node.span)
        if place.start == (line, column)
    }
    return _summary(snapshot, last.values())


def shape_text(shape: Stated) -> str:
    """Such as `[B, ?, 8]`."""
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def _nodes(snapshot: Snapshot) -> Iterable[Node]:
    return snapshot.analysis.graph.nodes if snapshot.analysis.graph else ()


def _visit(place: Span) -> object:
    """What tells one evaluation of a line from the others."""
    return place.iterations, place.expansion and (place.expansion.macro, place.expansion.index)


def _summary(snapshot: Snapshot, nodes: Iterable[Node]) -> str:
    texts = []
    for node in nodes:
        shapes = [snapshot.shapes.get(Ref(node.id, port)) for port in node.call.outputs]
        texts.append(", ".join(shape_text(shape) for shape in shapes if shape is not None))
    distinct = [text for text in dict.fromkeys(texts) if text]
    if len(distinct) > MAX_SHAPES_SHOWN:
        distinct = [distinct[0], "...", distinct[-1]]
    return " | ".join(distinct)
