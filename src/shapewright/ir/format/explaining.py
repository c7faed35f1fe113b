"""Turns a refusal about nodes into one about lines, with the derivation of a failed bound."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping

from shapewright.diagnostics import Note, ShapewrightError, Span
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.intervals import WHOLE_RANGE, has_interval_rule, interval
from shapewright.ir.nodes import Node, Op

MAX_DERIVATION_STEPS = 8


def explained(
    error: ShapewrightError, names: Mapping[str, Node], origins: Mapping[Node, Span]
) -> ShapewrightError:
    """`error`, with spans and notes in place of nodes."""
    if not isinstance(error, InvalidProgramError):
        return error
    notes = [Note(text, origins[node]) for node, text in error.related.items() if node in origins]
    if error.unproved:
        name_of = {node: f"%{name}" for name, node in reversed(list(names.items()))}
        notes += _derivation(error.unproved, name_of, origins)
    span = origins.get(error.culprit) if error.culprit else None
    return ShapewrightError(error.code, error.message, span=span, notes=notes, fix=error.fix)


def _derivation(
    root: Node, names: Mapping[Node, str], origins: Mapping[Node, Span]
) -> Iterator[Note]:
    """How the nearest nodes under `root` got their intervals."""
    pending, shown = deque([root]), 0
    seen = {root}
    while pending and shown < MAX_DERIVATION_STEPS:
        node = pending.popleft()
        if node.op is Op.CONST:
            continue
        shown += 1
        subject = names.get(node, f"its {node.op.value}")
        yield Note(f"{subject} is in {node.interval}: {_reason(node)}", origins.get(node))
        for operand in _sources(node):
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)


def _sources(node: Node) -> list[Node]:
    """The operands whose intervals the node's came from."""
    if not has_interval_rule(node):
        return []
    operands = node.operands[:1] if node.op in (Op.INDEX, Op.CALL) else node.operands
    return [operand for operand in operands if operand.dtype in WHOLE_RANGE]


def _reason(node: Node) -> str:
    sources = _sources(node)
    is_whole = interval(node) == WHOLE_RANGE[node.dtype]
    if node.op is Op.PARAM:
        return "it has no limits" if is_whole else "those are its limits"
    if not has_interval_rule(node):
        return f"nothing is known of what {node.op.value} gives"
    if node.operands and not sources:
        return "nothing is known of a float"
    shown = [
        str(low) if low == high else f"[{low}, {high}]" for low, high in map(interval, sources)
    ]
    reason = " ".join([node.op.value, *shown[:4], *([".."] if shown[4:] else [])])
    varying = [low != high for low, high in map(interval, sources)]
    if (node.op in (Op.DIV, Op.MOD) and varying[1]) or (node.op is Op.XOR and any(varying)):
        return f"{reason} has a rule only for a fixed {'pair' if node.op is Op.XOR else 'divisor'}"
    if is_whole and node.op in (Op.ADD, Op.MUL, Op.SHL):
        return f"{reason} may wrap"
    return reason
