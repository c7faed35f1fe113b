"""Groups a plan's nodes by the macro calls, scopes and loops that made them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Literal, NamedTuple

from shapewright.diagnostics import Expansion, Span
from shapewright.plan.nodes import PlanNode

Kind = Literal["node", "call", "loop", "round", "repeats"]

# Two rounds with no more nodes between them are easier to read as a plain list.
FEW_NODES = 6


@dataclass(frozen=True, slots=True)
class Part:
    """One node, or a block of the consecutive nodes with these `indices`."""

    kind: Kind
    indices: range
    title: str = ""
    detail: str = ""
    name: str = ""
    span: Span | None = None
    children: tuple[Part, ...] = ()


class _Level(NamedTuple):
    """One of the blocks around a node. Neighbours with equal levels lie in the same block."""

    kind: Kind
    title: str
    detail: str = ""
    name: str = ""
    span: Span | None = None


def hierarchy(nodes: Sequence[PlanNode]) -> tuple[Part, ...]:
    """The outermost parts, in execution order."""
    paths = [tuple(_levels(node)) for node in nodes]

    def parts(indices: range, depth: int) -> Iterator[Part]:
        for levels, members in groupby(indices, lambda index: paths[index][depth : depth + 1]):
            inside = list(members)
            if not levels:
                yield from (Part("node", range(index, index + 1)) for index in inside)
                continue
            kind, title, detail, name, span = levels[0]
            block = range(inside[0], inside[-1] + 1)
            children = tuple(parts(block, depth + 1))
            yield _simplified(Part(kind, block, title, detail, name, span, children), nodes)

    return tuple(parts(range(len(nodes)), 0))


def _levels(node: PlanNode) -> Iterator[_Level]:
    """The blocks around a node, outermost first."""
    expansions: list[Expansion] = []
    span = node.span
    while span is not None and span.expansion is not None:
        expansions.insert(0, span.expansion)
        span = span.expansion.call
    if len(expansions) != len(node.scope):  # A function's scopes, or those of a saved plan.
        yield from (_Level("call", name) for name in node.scope)
        return
    outer_loops = 0
    for expansion, name in zip(expansions, node.scope, strict=True):
        yield from _rounds(expansion.call, outer_loops)
        outer_loops = len(expansion.call.rounds)
        is_default = name == f"{expansion.macro}_{expansion.index}"
        given = "" if is_default else name
        yield _Level("call", expansion.macro, expansion.values, given, expansion.call)
    if node.span is not None:
        yield from _rounds(node.span, outer_loops)


def _rounds(span: Span, first: int) -> Iterator[_Level]:
    for each, (index, _) in zip(span.rounds[first:], span.iterations[first:], strict=False):
        heading = " ".join(each.loop.text.split()[1:])
        yield _Level("loop", "for", heading, span=each.loop)
        yield _Level("round", f"round {index + 1}", each.values)


def _simplified(block: Part, nodes: Sequence[PlanNode]) -> Part:
    """`block` without frames that add nothing, and with each run of equal rounds folded."""
    first, *others = block.children
    if block.kind == "call":
        return (
            replace(block, children=first.children)
            if first.kind == "loop" and not others
            else block
        )
    if not others:
        return replace(block, children=first.children) if first.kind == "round" else first
    if block.kind == "round":
        return block
    if len(others) == 1 and len(block.indices) <= FEW_NODES:
        inside = (part.children if part.kind == "round" else (part,) for part in block.children)
        return replace(block, children=tuple(chain.from_iterable(inside)))
    runs = [list(run) for _, run in groupby(block.children, lambda part: _content(part, nodes))]
    children: list[Part] = []
    for example, *rest in runs:
        stands_for_all = len(runs) == 1 and example.kind == "round"
        children += example.children if stands_for_all else [example]
        if len(rest) > 1 or stands_for_all:
            indices = range(rest[0].indices.start, rest[-1].indices.stop)
            inner = rest if len(rest) > 1 else rest[0].children
            rest = [
                Part(
                    "repeats", indices, f"{len(rest):,} more", "of the same", children=tuple(inner)
                )
            ]
        children += rest
    return replace(block, children=tuple(children))


def _content(part: Part, nodes: Sequence[PlanNode]) -> list[object]:
    inside = nodes[part.indices.start : part.indices.stop]
    return [(node.operator, node.arguments, node.input_sizes) for node in inside]
