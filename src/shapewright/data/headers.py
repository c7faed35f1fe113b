"""Finds a table's header, and tells it from a row of its data."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from shapewright.data import numerals
from shapewright.data.names import folded, shown
from shapewright.data.records import Delimited, Layout, Parquet, Row, Sheet
from shapewright.diagnostics import ShapewrightError

Cells = Sequence[str]

# Rising numbers from here on name columns, as years and wavelengths do.
_LEAST_NUMBERED_NAME = 100
_TOP_ROWS = 50  # The header is among these.


def find(
    path: Path, layouts: Sequence[Layout], expected: Sequence[str], has_header: bool | None
) -> tuple[Layout, Row]:
    """The layout that makes most sense of the file, and its header."""
    tops = {layout: list(itertools.islice(layout.rows(), _TOP_ROWS)) for layout in layouts}
    if not (tops := {layout: rows for layout, rows in tops.items() if rows}):
        raise ShapewrightError("E_DATA", f"{path} is empty", fix="export it again")
    if isinstance(first := layouts[0], Parquet):
        line, names = next(first.records())  # Untrimmed, since pandas' unnamed index comes last.
        return first, Row(line, [name.strip() for name in names])
    if has_header is False:
        return _numbered(tops)
    return _named(path, tops, set(map(folded, expected)), is_stated=bool(has_header))


def _named(
    path: Path, tops: Mapping[Layout, list[Row]], wanted: set[str], *, is_stated: bool
) -> tuple[Layout, Row]:
    def merit(candidate: tuple[Layout, Row]) -> tuple[int, int, int]:
        layout, (_, cells) = candidate
        named = len(wanted.intersection(map(folded, cells)))
        length = len(layout.values) if isinstance(layout, Sheet) else 0
        return named, length, sum(cell[:1].isalpha() for cell in cells)

    layout, best = max(((each, row) for each, rows in tops.items() for row in rows), key=merit)
    as_wide = [row for row in tops[layout] if len(row.cells) == len(best.cells)]

    def is_header(row: Row) -> bool:
        others = [other.cells for other in tops[layout] if other.line >= as_wide[0].line]
        names = [cell for cell in row.cells if folded(cell) in wanted]
        return not _is_data(row.cells, others, names, is_first=row is as_wide[0])

    if is_header(best):
        return layout, best
    if is_stated or is_header(as_wide[0]):  # A name that was asked for is also a value.
        return layout, as_wide[0]
    raise ShapewrightError(
        "E_DATA",
        f"{path} has no header: line {as_wide[0].line} looks like data, {shown(as_wide[0].cells)}",
        fix="give --no-header, and name columns by position, from 1; "
        "if that line does name the columns, give --header",
    )


def _numbered(tops: Mapping[Layout, list[Row]]) -> tuple[Layout, Row]:
    def merit(layout: Layout) -> tuple[int, bool]:
        # If another separator splits as many rows, commas are decimal marks.
        split = sum(len(row.cells) > 1 for row in tops[layout])
        return split, split > 0 and isinstance(layout, Delimited) and layout.separator != ","

    layout = max(tops, key=merit)
    width = max(len(row.cells) for row in tops[layout])
    return layout, Row(0, [str(at + 1) for at in range(width)])


def _is_data(
    row: Cells, others: Sequence[Cells], names: Collection[str], *, is_first: bool
) -> bool:
    """Whether `row` is like the `others`. `names` are its cells that the user gave as names."""
    numbers = list(filter(numerals.is_number_like, row))
    is_alike = bool(numbers) and not (is_first and _are_column_labels(numbers, names))
    for at, cell in enumerate(row):
        if numerals.is_number_like(cell) or numerals.is_missing(cell):
            continue
        column = [other[at] for other in others if other[at:] and other != row]
        if cell in column:
            is_alike = True
        elif cell in names or 2 * sum(map(numerals.is_number_like, column)) > len(column):
            return False
    return is_alike


def _are_column_labels(cells: Cells, names: Collection[str]) -> bool:
    if len(cells) == 1 and cells[0] not in names:
        return False
    if len(cells) > 1 and list(cells) == list(map(str, range(len(cells)))):  # As pandas writes.
        return True
    values = [numerals.parse(cell, ".") or 0 for cell in cells]
    rises = all(a < b for a, b in itertools.pairwise(values))
    return values[0] >= _LEAST_NUMBERED_NAME and rises
