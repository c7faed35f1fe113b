"""Stacks rows into an SVG file, a web page or a notebook's output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.plan.drawing.captions import Captions, Cost
from shapewright.plan.drawing.painting import (
    FRAME_MARGIN,
    MARGIN,
    MAX_FRAME_DEPTH,
    TITLE_HEIGHT,
    Painter,
    escaped,
)
from shapewright.plan.drawing.rows import Block, Entry, Row, entries_of, rows_of
from shapewright.plan.plan import Plan

# A notebook stores what it shows, at about a kilobyte for each node.
MAX_NOTEBOOK_NODES = 1000
_BOTTOM_MARGIN = 20


def to_svg(
    plan: Plan,
    *,
    title: str | None = None,
    depth: int | None = None,
    sizes: Mapping[str, int] | None = None,
) -> str:
    """A picture with blocks open to `depth`, and with symbols at the values in `sizes`."""
    captions, entries = _contents(plan, depth, sizes)
    rows = list(rows_of(entries))
    costs = [row.cost for row in rows if row.kind != "heading"]
    painter = Painter(rows, Cost(*map(max, zip(*costs, strict=True))), captions.summary())
    frames: list[str] = []
    strips: list[str] = []

    def place(entry: Entry, top: int, level: int) -> int:
        if isinstance(entry, Block) and entry.is_open:
            bottom = top
            for child in (entry.heading, *entry.children, entry.footing):
                bottom = place(child, bottom, level + 1)
            inset = _frame_inset(level)
            frames.append(
                f'<rect class="frame" x="{inset}" y="{top + FRAME_MARGIN}" rx="6" '
                f'width="{painter.width - 2 * inset}" height="{bottom - top - FRAME_MARGIN - 3}"/>'
            )
            return bottom
        row = entry if isinstance(entry, Row) else entry.folded
        strips.append(f'<g transform="translate(0 {top})">{painter.row(row)}</g>')
        return top + painter.height(row)

    height = TITLE_HEIGHT
    for entry in entries:
        height = place(entry, height, 0)
    width, height = painter.width, height + _BOTTOM_MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="shapewright" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}">',
        f"<title>{escaped(title or 'Network')}</title>",
        f"<style>\n{_asset('picture.css')}</style>",
        f'<rect class="paper" width="{width}" height="{height}" rx="8"/>',
        painter.title(title or "Network"),
        *reversed(frames),
        *strips,
        "</svg>\n",
    ]
    return "\n".join(lines)


def to_html(
    plan: Plan,
    *,
    title: str | None = None,
    depth: int | None = None,
    sizes: Mapping[str, int] | None = None,
) -> str:
    """A page that needs no other file, in which blocks fold. The keywords are those of `to_svg`."""
    title = title or "Network"
    page = _asset("page.html")
    return page.format(title=escaped(title), picture=_foldable(plan, title, depth, sizes))


def to_notebook(plan: Plan) -> str | None:
    """The foldable picture without any script; None where the table must serve instead."""
    try:
        return (
            _foldable(plan, "Network", None, None)
            if len(plan.nodes) <= MAX_NOTEBOOK_NODES
            else None
        )
    except ShapewrightError:  # Such as a state too large to count, which resolving lets pass.
        return None


def _foldable(plan: Plan, title: str, depth: int | None, sizes: Mapping[str, int] | None) -> str:
    captions, entries = _contents(plan, depth, sizes)
    total = captions.cost(range(len(plan.nodes)))
    painter = Painter(list(rows_of(entries, hidden=True)), total, captions.summary())

    def strip(content: str, height: int) -> str:
        return f'<svg width="{painter.width}" height="{height}">{content}</svg>'

    def row(each: Row) -> str:
        return strip(painter.row(each), painter.height(each))

    def elements(children: Sequence[Entry], level: int) -> Iterator[str]:
        for entry in children:
            if isinstance(entry, Row):
                yield row(entry)
                continue
            state = " open" if entry.is_open else ""
            yield f'<details{state} style="--inset: {_frame_inset(level)}px">'
            yield f"<summary>{row(entry.folded)}{row(entry.heading)}</summary>"
            yield from elements(entry.children, level + 1)
            yield f"{row(entry.footing)}</details>"

    lines = [
        f"<style>\n{_asset('picture.css')}{_asset('folding.css')}</style>",
        f'<div class="shapewright foldable" style="width: {painter.width}px">',
        strip(painter.title(title), TITLE_HEIGHT),
        *elements(entries, 0),
        "</div>",
    ]
    return "\n".join(lines)


def _contents(
    plan: Plan, depth: int | None, sizes: Mapping[str, int] | None
) -> tuple[Captions, tuple[Entry, ...]]:
    if depth is not None:
        depth = checked_number("depth", depth, int, least=0)
    captions = Captions(plan, sizes or {})
    return captions, entries_of(plan, captions, depth)


def _frame_inset(level: int) -> int:
    return MARGIN - 4 - FRAME_MARGIN * max(MAX_FRAME_DEPTH - level, 1) + 3


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
