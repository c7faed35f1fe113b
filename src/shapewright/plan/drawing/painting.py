"""Paints one row as SVG. All text that comes from a user passes through `escaped`."""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence

from shapewright.plan.drawing.captions import Cost, abbreviated
from shapewright.plan.drawing.rows import Row

BOX_HEIGHT = 22
STRAIGHT_GAP, BENT_GAP, CROSSING_GAP = 11, 22, 38
HEADING_HEIGHT, FOOTING_HEIGHT = 26, 11
FRAME_MARGIN = 5  # Above and below the frame of an open block, and between nested frames.
MAX_FRAME_DEPTH = 4
MARGIN = 12 + FRAME_MARGIN * MAX_FRAME_DEPTH
TITLE_HEIGHT = 84

_LANE_INSET = 14  # From the left edge of a box to its first lane.
_MAX_PITCH, _MIN_PITCH, _LANES_WIDTH = 34, 6, 240
_TINTS = 5
_COLUMN_GAP = 18
_NUMBER_WIDTH, _BAR_WIDTH = 48, 44
# Widths of a character in the style sheet's monospace, bold and plain types, on the wide side.
_MONO, _BOLD, _PLAIN = 6.7, 7.6, 6.5
_MAX_TITLE, _MAX_DETAIL, _MAX_NAME, _MAX_SHAPES, _MAX_SUMMARY = 24, 52, 18, 40, 128
_NOT_IN_XML = re.compile("[^\t\n\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def escaped(text: str) -> str:
    """`text` as the content of an element or an attribute, in XML and HTML alike."""
    return html.escape(_NOT_IN_XML.sub("\ufffd", text))


class Painter:
    """Columns that are wide enough for all of `rows`. A full bar stands for `scale`."""

    def __init__(self, rows: Sequence[Row], scale: Cost, summary: str) -> None:
        self._summary = summary
        self._scale = scale
        lanes = max(row.wiring.box_lane + row.wiring.ports for row in rows)
        self._pitch = max(_MIN_PITCH, min(_MAX_PITCH, _LANES_WIDTH // lanes))
        titles = max(
            _cells(_clipped(row.title, _MAX_TITLE)) for row in rows if row.kind != "heading"
        )
        self._box_width = round(max(titles, 8) * _BOLD) + 28
        details = max(self._detail_x(row) + _width(row.detail, _MAX_DETAIL) for row in rows)
        names = max(_width(row.name, _MAX_NAME) for row in rows)
        names = max(names, 32) + _COLUMN_GAP if names else 0
        shapes = max(_width(_shapes(row), None) for row in rows)
        shapes, cost = max(shapes, 48), _COLUMN_GAP + _NUMBER_WIDTH + _BAR_WIDTH
        columns = names + shapes + 2 * cost
        heading = round(min(len(summary), _MAX_SUMMARY) * _PLAIN)
        self.width = max(details + _COLUMN_GAP + columns, MARGIN + heading) + MARGIN
        self._name_x = self.width - MARGIN - columns
        self._shape_x = self._name_x + names
        self._cost_xs = [self._shape_x + shapes + k * cost - _BAR_WIDTH for k in (1, 2)]

    def height(self, row: Row) -> int:
        if row.kind in ("heading", "footing"):
            return HEADING_HEIGHT if row.kind == "heading" else FOOTING_HEIGHT
        if row.wiring.has_crossing:
            return CROSSING_GAP + BOX_HEIGHT
        is_bent = any(top != bottom for top, bottom in row.wiring.wires)
        return (BENT_GAP if is_bent else STRAIGHT_GAP) + BOX_HEIGHT

    def title(self, title: str) -> str:
        """The top of the picture: its title, a summary and the names of the columns."""
        summary, room = self._summary, round((self.width - 2 * MARGIN) / _PLAIN)
        columns = [("name", self._name_x)] if self._shape_x > self._name_x else []
        columns += [("output", self._shape_x)]
        costs = zip(("params", "FLOPs"), self._cost_xs, strict=True)
        return "".join(
            [
                _text("title", MARGIN, 32, _clipped(title, room // 2)),
                f"<g><title>{escaped(summary)}</title>",
                _text("summary", MARGIN, 52, _clipped(summary, room)),
                "</g>",
                *(_text("column", x, TITLE_HEIGHT - 4, name) for name, x in columns),
                *(_text("column right", x, TITLE_HEIGHT - 4, name) for name, x in costs),
            ]
        )

    def row(self, row: Row) -> str:
        """The elements of a row whose top is at 0."""
        if row.kind == "footing":
            return "".join(self._wires(row))
        baseline = self.height(row) - (5 if row.kind == "heading" else 7)
        lines = "\n".join(row.tooltip)
        parts = [
            f'<g class="row {row.kind}"><title>{escaped(lines)}</title>',
            _rectangle("band", MARGIN - 4, baseline - 15, self.width - 2 * MARGIN + 8, BOX_HEIGHT),
            *self._wires(row),
            *self._box(row, baseline),
            _text("name", self._name_x, baseline, _clipped(row.name, _MAX_NAME)),
            _text("shape", self._shape_x, baseline, _shapes(row)),
            *self._costs(row, baseline),
            "</g>",
        ]
        return "".join(parts)

    def _lane_x(self, lane: int) -> int:
        return MARGIN + _LANE_INSET + lane * self._pitch

    def _box_span(self, row: Row) -> tuple[int, int]:
        """The left edge and the width. With close lanes, a box keeps clear of the last to pass."""
        wiring = row.wiring
        inset = min(_LANE_INSET, self._pitch - 2)
        if row.kind == "heading":
            left = self._lane_x(max(wiring.box_lane - 1, 0)) + 12
            return left, round(_cells(_clipped(row.title, _MAX_TITLE)) * _BOLD) + 14
        needed = (wiring.ports - 1) * self._pitch + 2 * inset
        return self._lane_x(wiring.box_lane) - inset, max(self._box_width, needed)

    def _detail_x(self, row: Row) -> int:
        return sum(self._box_span(row)) + (6 if row.kind == "heading" else 11)

    def _wires(self, row: Row) -> Iterator[str]:
        height = self.height(row)
        gap = height - BOX_HEIGHT
        # A fork branches off level, but wires that cross are told apart by their slopes.
        pull = (gap - 5) // 2 if row.wiring.has_crossing else gap - 8
        for top, bottom in row.wiring.wires:
            start, end = self._lane_x(top), self._lane_x(bottom)
            enters = bottom >= row.wiring.box_lane
            bend = f"C{start} {pull} {end} {gap - 5 - pull} {end} {gap - 5}" if start != end else ""
            tint = row.wiring.tints[top]
            style = f" tint{(tint - 1) % _TINTS + 1}" if tint else ""
            stop = gap - 3 if enters else height
            yield f'<path class="wire{style}" d="M{start} 0{bend}V{stop}"/>'
            if enters:
                yield f'<path class="arrow{style}" d="M{end - 3.5} {gap - 5.5}h7l-3.5 5z"/>'

    def _box(self, row: Row, baseline: int) -> Iterator[str]:
        left, width = self._box_span(row)
        title, detail = _clipped(row.title, _MAX_TITLE), _clipped(row.detail, _MAX_DETAIL)
        if row.kind == "heading":
            yield f'<path class="sign" d="M{left} {baseline - 6.5}h7l-3.5 5z"/>'
            yield f'<text x="{left + 12}" y="{baseline}">'
            yield f'<tspan class="word">{escaped(title)}</tspan>'
            yield f'<tspan class="detail" dx="7">{escaped(detail)}</tspan></text>'
            return
        top, height = baseline - 14.5, BOX_HEIGHT - 1
        yield f'<g class="box" data-kind="{escaped(row.category)}">'
        if row.kind == "folded":
            yield _rectangle("", left + 4, top + 2, width, height - 4, 4)
        yield _rectangle("", left, top, width, height, height / 2 if row.kind == "port" else 4)
        if row.kind == "folded":
            yield f'<path class="sign" d="M{left + width - 11} {baseline - 7.5}v7l5 -3.5z"/>'
        yield _text("word", left + 9, baseline, title) + "</g>"
        yield _text("detail", self._detail_x(row), baseline, detail)

    def _costs(self, row: Row, baseline: int) -> Iterator[str]:
        columns = zip(Cost._fields, row.cost, self._scale, self._cost_xs, strict=True)
        for name, count, full, x in columns:
            if count:
                yield _text("count right", x, baseline, abbreviated(count))
            if count and row.kind != "heading":
                length = round(max(1.0, (_BAR_WIDTH - 6) * count / full), 1)
                yield _rectangle(name, x + 6, baseline - 8, length, 8, 1)


def _shapes(row: Row) -> str:
    """All the shapes if they fit, or else the last, which is the main result of a block."""
    joined = ", ".join(row.shapes)
    if len(joined) <= _MAX_SHAPES or len(row.shapes) == 1:
        return joined
    return f"{row.shapes[-1]} +{len(row.shapes) - 1}"


def _text(style: str, x: float, y: float, text: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escaped(text)}</text>' if text else ""


def _rectangle(
    style: str, x: float, y: float, width: float, height: float, radius: float = 4
) -> str:
    attribute = f' class="{style}"' if style else ""
    return f'<rect{attribute} x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}"/>'


def _cells(text: str) -> int:
    """The length of `text`, with wide characters counted twice."""
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}\u2026"


def _width(text: str, most: int | None) -> int:
    return round(_cells(text if most is None else _clipped(text, most)) * _MONO)
