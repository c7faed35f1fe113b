"""The shapes that each line of a file produces."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher

from shapewright.diagnostics import Source, Span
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


def carried_over(hints: Mapping[int, str], old: Source, new: Source) -> dict[int, str]:
    """The hints of an older text, on those of its lines that are unchanged."""
    blocks = SequenceMatcher(None, old.lines, new.lines).get_matching_blocks()
    moved = {was + k: now + k for was, now, count in blocks for k in range(1, count + 1)}
    return {moved[line]: hint for line, hint in hints.items() if line in moved}


def solved_arguments(snapshot: Snapshot, line: int, column: int, alias: str) -> dict[str, str]:
    """The values found for the open arguments of the innermost call of `alias` at a position."""
    calls: dict[tuple[int, int], list[Node]] = {}
    for node in _nodes(snapshot):
        span = node.span
        is_here = (
            span and span.source == snapshot.source and span.start <= (line, column) < span.end
        )
        if span and is_here and node.call.operator.alias == alias:
            calls.setdefault(span.start, []).append(node)
    values: dict[str, list[str]] = {}
    for node in calls[max(calls)] if calls else ():
        for name in node.call.open:
            if (value := snapshot.solved(node, name)) is not None:
                values.setdefault(name, []).append(str(value))
    return {name: _distinct(texts) for name, texts in values.items()}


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
    return _distinct(texts)


def _distinct(texts: Iterable[str]) -> str:
    distinct = [text for text in dict.fromkeys(texts) if text]
    if len(distinct) > MAX_SHAPES_SHOWN:
        distinct = [distinct[0], "...", distinct[-1]]
    return " | ".join(distinct)
