"""Reads a CSV file as spreadsheets save it, and refuses to guess where it is ambiguous."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapewright.data import headers, numerals
from shapewright.diagnostics import ShapewrightError, closest, counted, listed, read_source
from shapewright.ir.arrays import Array

SUFFIXES = (".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")

_SEPARATORS = ",;\t|"
_TOP_ROWS = 50  # The header is among these.
_SHOWN_NAMES = 12
_HEADER_NAMES = "the header row must name each column; with --no-header they are 1, 2, ..."
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_LARGEST_C_LONG = 2**31 - 1
_LARGEST = float(np.finfo(np.float32).max)


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


@dataclass(frozen=True)
class Table:
    """Rows of trimmed text, each as long as the header. `decimal` is the mark, if it was stated."""

    path: Path
    header: Sequence[str]
    rows: Sequence[Row]
    separator: str
    decimal: str | None = None
    _numbers: dict[int, Array] = field(default_factory=dict, init=False, repr=False)

    def find(self, name: str) -> int:
        """The column of that name: as it is spelled or, failing that, in any letter case."""
        found = [at for at, own in enumerate(self.header) if own == name]
        found = found or [at for at, own in enumerate(self.header) if folded(own) == folded(name)]
        if len(found) > 1:
            raise self.fault(f"{len(found)} columns are called {name!r}", fix="rename all but one")
        if not found:
            near = closest(name, self.header)
            raise self.fault(
                f"there is no column {name!r}, only {shown(self.header)}",
                fix=f"did you mean {near!r}?" if near else _HEADER_NAMES,
            )
        return found[0]

    def texts(self, column: int) -> list[str]:
        """The column's cells, none of which may be empty."""
        texts = [row.cells[column] for row in self.rows]
        if "" in texts:
            raise self._incomplete(self.rows[texts.index("")], column)
        return texts

    def values(self, column: int) -> Array:
        """The column as numbers or, if it holds words, as strings."""
        return self.numbers(column) if self.is_numeric(column) else np.array(self.texts(column))

    def is_numeric(self, column: int) -> bool:
        """Whether most cells hold numbers, so that any other cell is a slip and not a category."""
        if column in self._numbers:
            return True
        counts = Counter(row.cells[column] for row in self.rows)
        filled = {text: count for text, count in counts.items() if not numerals.is_missing(text)}
        numbers = sum(count for text, count in filled.items() if numerals.is_number_like(text))
        return 2 * numbers >= sum(filled.values())

    def numbers(self, column: int) -> Array:
        """The column as float64, all of it within float32's range."""
        if column not in self._numbers:
            self._numbers[column] = self._parsed(column)
        return self._numbers[column]

    def complete(self, columns: Sequence[int]) -> Table:
        """Without the rows that lack a value in any of these columns."""
        numeric = [column for column in columns if self.is_numeric(column)]
        rows = [
            row
            for row in self.rows
            if all(row.cells[column] for column in columns)
            and not any(numerals.is_missing(row.cells[column]) for column in numeric)
        ]
        if not rows:
            raise self.fault("every row lacks a value", fix="--ignore the columns that are empty")
        return replace(self, rows=rows)

    def fault(self, problem: str, row: Row | None = None, *, fix: str) -> ShapewrightError:
        place = self.path if row is None else f"{self.path}, line {row.line}"
        return ShapewrightError("E_DATA", f"{place}: {problem}", fix=fix)

    @cached_property
    def _evident_mark(self) -> str | None:
        return numerals.evident_mark(dict.fromkeys(c for row in self.rows for c in row.cells))

    def _parsed(self, column: int) -> Array:
        cells = [row.cells[column] for row in self.rows]
        distinct = dict.fromkeys(cells)
        mark = self.decimal or numerals.evident_mark(distinct) or self._evident_mark
        if mark is None and any("." in text or "," in text for text in distinct):
            self._refuse_ambiguity(column)
        values = {text: numerals.parse(text, mark or ".") for text in distinct}
        for text, value in values.items():
            if value is None or abs(value) > _LARGEST:
                row = self.rows[cells.index(text)]
                if numerals.is_missing(text):
                    raise self._incomplete(row, column)
                raise self._not_a_number(row, column, is_too_large=value is not None)
        return np.array([values[text] for text in cells], np.float64)

    def _refuse_ambiguity(self, column: int) -> None:
        """1.234 is a fraction where commas separate the cells. Elsewhere it may be a thousand."""
        for row in self.rows:
            text = row.cells[column]
            point, comma = (numerals.parse(text, mark) for mark in numerals.MARKS)
            if point != comma and ("," in text or self.separator != ","):
                raise self.fault(
                    f"{text!r} in the column {self.header[column]!r} may be {point:g} or {comma:g}",
                    row,
                    fix="state the decimal mark: --decimal . or --decimal ,",
                )

    def _incomplete(self, row: Row, column: int) -> ShapewrightError:
        text = row.cells[column]
        return self.fault(
            f"the column {self.header[column]!r} has no value" + (f", only {text!r}" * bool(text)),
            row,
            fix="fill it in or delete the row; train skips such rows with --drop-incomplete",
        )

    def _not_a_number(self, row: Row, column: int, *, is_too_large: bool) -> ShapewrightError:
        text, problem = row.cells[column], "is not a number"
        fix = "write a plain number, delete the row if it is not data, or --ignore the column"
        if is_too_large:
            problem = "is too large for float32"
        elif any(numerals.parse(text, mark) is not None for mark in numerals.MARKS):
            problem, fix = "has another decimal mark than the rest", "use one mark throughout"
        where = f"{text[:60]!r} in the column {self.header[column]!r}"
        return self.fault(f"{where} {problem}", row, fix=fix)


def read_table(
    path: Path,
    expected: Sequence[str] = (),
    decimal: str | None = None,
    has_header: bool | None = None,
) -> Table:
    """The table whose header is the row near the top that names most of the `expected` columns.

    Unless `has_header` says so, that row must not look like data. Without a header, the columns
    are named by their positions, from 1.
    """
    if decimal not in (None, *numerals.MARKS):
        raise ShapewrightError("E_ARGUMENT", f"the decimal mark is '.' or ',', not {decimal!r}")
    text = _text_of(path)
    # The module's limit on a cell guards a stream, and this text is in memory already.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), _LARGEST_C_LONG)))
    tops = {
        separator: list(itertools.islice(_rows(path, text, separator, strict=False), _TOP_ROWS))
        for separator in _SEPARATORS
    }
    if not any(tops.values()):
        raise ShapewrightError("E_DATA", f"{path} is empty", fix="export it again")
    if has_header is False:
        separator, header = _numbered_header(tops)
    else:
        separator, header = _find_header(path, tops, expected, is_stated=bool(has_header))
    names = list(header.cells)
    table = Table(path, names, (), separator, decimal)
    rows = [row for row in _rows(path, text, separator) if row.line > header.line]
    rows = [row for row in rows if not row.cells[0].startswith("```")]
    if not rows:
        raise table.fault("there are no rows below the header", header, fix="export it again")
    for row in rows:
        if any(row.cells[len(names) :]):
            raise table.fault(
                f"the row has {counted(len(row.cells), 'cell')}, and the header {len(names)}",
                row,
                fix=f"name every column, and quote any value that holds {separator!r}",
            )
    label = next(filter(_TOTAL.fullmatch, rows[-1].cells), None)
    if label and not any(label in row.cells for row in rows[:-1]):
        raise table.fault(f"the row {label!r} is a summary, not data", rows[-1], fix="delete it")
    blank = [""] * len(names)
    return replace(table, rows=[Row(line, [*cells, *blank[len(cells) :]]) for line, cells in rows])


def folded(name: str) -> str:
    """What two spellings of one word have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def shown(names: Sequence[str]) -> str:
    """The first few, quoted."""
    words = [repr(name[:40]) for name in names[:_SHOWN_NAMES]]
    return listed([*words, f"{len(names) - len(words):,} more"] if names[len(words) :] else words)


def _text_of(path: Path) -> str:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        message = f"{path} is a workbook"
        raise ShapewrightError("E_DATA", message, fix="save its sheet as CSV, in UTF-8")
    text = read_source(path, code="E_DATA").text
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        message = f"{path}, line {line}: there is a NUL byte, so this is not UTF-8 text"
        raise ShapewrightError("E_DATA", message, fix="save it as CSV, in UTF-8")
    return unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "")


def _find_header(
    path: Path, tops: Mapping[str, list[Row]], expected: Sequence[str], *, is_stated: bool
) -> tuple[str, Row]:
    wanted = set(map(folded, expected))

    def merit(candidate: tuple[str, Row]) -> tuple[int, int]:
        cells = candidate[1].cells
        named = len(wanted.intersection(map(folded, cells)))
        return named, sum(cell[:1].isalpha() for cell in cells)

    separator, best = max(((s, row) for s, rows in tops.items() for row in rows), key=merit)
    as_wide = [row for row in tops[separator] if len(row.cells) == len(best.cells)]

    def is_header(row: Row) -> bool:
        others = [other.cells for other in tops[separator] if other.line >= as_wide[0].line]
        names = [cell for cell in row.cells if folded(cell) in wanted]
        return not headers.is_data(row.cells, others, names, is_first=row is as_wide[0])

    if is_header(best):
        return separator, best
    if is_stated or is_header(as_wide[0]):  # A name that was asked for is also a value.
        return separator, as_wide[0]
    raise ShapewrightError(
        "E_DATA",
        f"{path} has no header: line {as_wide[0].line} looks like data, {shown(as_wide[0].cells)}",
        fix="give --no-header, and name columns by position, from 1; "
        "if that line does name the columns, give --header",
    )


def _numbered_header(tops: Mapping[str, list[Row]]) -> tuple[str, Row]:
    def merit(separator: str) -> tuple[int, bool]:
        # If another separator splits as many rows, commas are decimal marks.
        return sum(len(row.cells) > 1 for row in tops[separator]), separator != ","

    separator = max(tops, key=merit)
    if not merit(separator)[0]:
        separator = ","
    width = max((len(row.cells) for row in tops[separator]), default=0)
    return separator, Row(0, [str(at + 1) for at in range(width)])


def _rows(path: Path, text: str, separator: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that hold anything, without the empty cells at their ends."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ShapewrightError(
                "E_DATA",
                f"{path}, line {line}: a quotation mark is unclosed or misplaced ({error})",
                fix='quote the whole cell, and write each " inside it as ""',
            ) from None
