"""Turns the hierarchy of a plan into the rows of its picture."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from shapewright.diagnostics import counted
from shapewright.plan.drawing.captions import Captions, Cost, source_line
from shapewright.plan.drawing.hierarchy import Part, hierarchy
from shapewright.plan.drawing.lanes import Lanes, Live, Wiring
from shapewright.plan.graph import Ref
from shapewright.plan.plan import Plan

# Unless a depth is asked for, inner blocks fold until the picture is about two screens tall.
COMFORTABLE_ROWS = 48


@dataclass(frozen=True, slots=True)
class Row:
    """One strip of the picture. An open block has a `heading` and a `footing`, without boxes."""

    kind: Literal["port", "node", "folded", "heading", "footing"]
    wiring: Wiring
    title: str = ""
    detail: str = ""
    name: str = ""
    shapes: tuple[str, ...] = ()
    cost: Cost = Cost(0, 0)  # noqa: RUF009 (it is immutable)
    category: str = ""
    tooltip: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Block:
    """Rows that can fold. Blocks of one `structure` call the same operators in the same order."""

    folded: Row
    heading: Row
    footing: Row
    children: tuple[Row | Block, ...]
    structure: tuple[str, ...] | None
    is_open: bool = False


Entry = Row | Block


def entries_of(plan: Plan, captions: Captions, depth: int | None) -> tuple[Entry, ...]:
    """Every row and block. Blocks are open to `depth` or, without one, the first of each kind."""
    entries = tuple(_Builder(plan, captions).network())
    if depth is not None:
        return _opened(entries, depth, None)
    best = entries
    for levels in range(1, 8):
        candidate = _opened(entries, levels, set())
        if levels > 1 and sum(1 for _ in rows_of(candidate)) > COMFORTABLE_ROWS:
            break
        best = candidate
    return best


def rows_of(entries: Iterable[Entry], *, hidden: bool = False) -> Iterator[Row]:
    """The rows that show, less footings; with `hidden`, also those that folding can bring up."""
    for entry in entries:
        if isinstance(entry, Row):
            yield entry
            continue
        if hidden or not entry.is_open:
            yield entry.folded
        if hidden or entry.is_open:
            yield entry.heading
            yield from rows_of(entry.children, hidden=hidden)


def _opened(entries: Sequence[Entry], levels: int, seen: set[object] | None) -> tuple[Entry, ...]:
    def opened(entry: Entry) -> Entry:
        if isinstance(entry, Row) or levels == 0 or entry.structure is None:
            return entry
        if seen is not None and entry.structure in seen:
            return entry
        children = _opened(entry.children, levels - 1, seen)
        if seen is not None:
            seen.add(entry.structure)
        return replace(entry, children=children, is_open=True)

    return tuple(map(opened, entries))


class _Builder:
    def __init__(self, plan: Plan, captions: Captions) -> None:
        self.plan = plan
        self.captions = captions
        self.lanes = Lanes(plan)
        self.live: Live = ()
        self.unread = dict(plan.inputs)

    def network(self) -> Iterator[Entry]:
        for part in hierarchy(self.plan.nodes):
            yield from self.inputs(part.indices)
            yield self.entry(part)
        for step, (name, port) in enumerate(self.plan.outputs.items(), len(self.plan.nodes)):
            yield from self.inputs(range(step, step + 1))
            wiring, self.live = self.lanes.through(range(step, step + 1), self.live)
            yield self.port(
                name, "output" if name != "output" else "", port.ref, port.dtype, wiring
            )

    def inputs(self, steps: range) -> Iterator[Row]:
        """The inputs that these steps are the first to read. Waiting saves them a lane."""
        for ref in self.lanes.reads(steps):
            if ref.node is None and (port := self.unread.pop(ref.port, None)) is not None:
                wiring = replace(self.lanes.straight(self.live), made=1)
                self.live += (ref,)
                yield self.port(ref.port, "input", ref, port.dtype, wiring)

    def port(self, name: str, role: str, ref: Ref, dtype: str, wiring: Wiring) -> Row:
        detail = ", ".join(word for word in (role, dtype) if word not in ("", self.plan.dtype))
        shape = self.captions.shape(ref)
        return Row(
            "port", wiring, name, detail, shapes=(shape,), tooltip=(f"{name}: {dtype}{shape}",)
        )

    def entry(self, part: Part) -> Entry:
        wiring, after = self.lanes.through(part.indices, self.live)
        entry = (
            self.node(part.indices.start, wiring)
            if part.kind == "node"
            else self.block(part, wiring)
        )
        self.live = after
        return entry

    def node(self, index: int, wiring: Wiring) -> Row:
        node, captions = self.plan.nodes[index], self.captions
        return Row(
            "node",
            wiring,
            node.operator.alias,
            captions.arguments(node),
            captions.name(node),
            tuple(captions.shape(Ref(node.id, port)) for port in node.outputs),
            captions.cost(range(index, index + 1)),
            node.operator.category,
            tuple(captions.details(node, index)),
        )

    def block(self, part: Part, wiring: Wiring) -> Block:
        nodes, captions = self.plan.nodes, self.captions
        above = self.lanes.straight(self.live)
        children = tuple(map(self.entry, part.children))
        costliest = max(
            part.indices, key=lambda index: captions.cost(range(index, index + 1))[::-1]
        )
        rows = (child if isinstance(child, Row) else child.folded for child in children)
        contents = ", ".join(dict.fromkeys(row.title for row in rows))
        size = f"{counted(len(part.indices), 'node')}, {captions.exact_cost(part.indices)}"
        folded = Row(
            "folded",
            wiring,
            part.title,
            part.detail or contents,
            part.name or captions.variable(nodes[part.indices[-1]]),
            tuple(map(captions.shape, self.lanes.results(part.indices))),
            captions.cost(part.indices),
            nodes[costliest].operator.category,
            (size, *source_line(part.span)),
        )
        heading = replace(
            folded,
            kind="heading",
            wiring=above,
            detail=part.detail,
            name=part.name,
            shapes=(),
            category="",
        )
        footing = Row("footing", self.lanes.straight(self.live))
        structure = tuple(nodes[index].op for index in part.indices)
        return Block(
            folded, heading, footing, children, None if part.kind == "repeats" else structure
        )
