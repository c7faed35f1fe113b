"""Reads a table as spreadsheets save it, and refuses to guess where it is ambiguous."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapewright.data import cells, dates, headers, numerals
from shapewright.data.cells import Cells, Words
from shapewright.data.names import folded, shown
from shapewright.data.records import (
    Block,
    Delimited,
    Layout,
    Record,
    Row,
    Sheet,
    layouts_of,
    trimmed,
)
from shapewright.diagnostics import ShapewrightError, closest, counted
from shapewright.ir.arrays import Array

_HEADER_NAMES = "the header row must name each column; with --no-header they are 1, 2, ..."
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_TRIED_AS_DATES = 100  # If none of a column's first values is a date, the rest are not tried.
_LARGEST = float(np.finfo(np.float32).max)


class Dialect(NamedTuple):
    """What the user has stated about a file. The rest is found in it, or refused as ambiguous."""

    decimal: str | None = None
    has_header: bool | None = None
    encoding: str | None = None
    date_format: str | None = None


class Table:
    """Columns of trimmed text. Where a method `allows_gaps`, a missing number or date is NaN."""

    def __init__(self, layout: Layout, header: Row, dialect: Dialect) -> None:
        self.layout, self.path, self.header = layout, layout.path, list(header.cells)
        self._header_line, self._dialect = header.line, dialect
        self.separator = layout.separator if isinstance(layout, Delimited) else ","
        self._decimal = dialect.decimal or (None if isinstance(layout, Delimited) else ".")
        width = len(self.header)
        early = itertools.islice(self.records(), cells.block_size(width))
        texts = (cell.strip() for _, row in early for cell in row)
        self._early_mark = self._decimal or numerals.evident_mark(texts)
        self._cells = Cells(self._blocks(), width, self.separator, self._early_mark or ".")
        self.lines = self._cells.lines
        self._rows: Array | None = None  # Of those in the file, if some were dropped.
        self._numbers: dict[int, Array] = {}
        if not len(self):
            message = f"{layout.place(header.line)}: there are no rows below the header"
            raise ShapewrightError("E_DATA", message, fix="export it again")
        self._settle_columns()
        self._refuse_summary()

    def __len__(self) -> int:
        return len(self.lines)

    def records(self) -> Iterator[Record]:
        """The rows of data, read again from the file. Each is as long as the header."""
        return self._data_in(self.layout.records())

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark, if it was stated or some cell shows it."""
        texts = (text for words in self._cells.words.values() for text in words.texts)
        return self._early_mark or numerals.evident_mark(texts)

    def find(self, name: str) -> int:
        """The column of that name: as it is spelled or, failing that, in any letter case."""
        alike = self._by_folded_name.get(folded(name), [])
        found = [at for at in alike if self.header[at] == name] or alike
        if len(found) > 1:
            raise self.fault(f"{len(found)} columns are called {name!r}", fix="rename all but one")
        if not found:
            near = closest(name, self.header)
            raise self.fault(
                f"there is no column {name!r}, only {shown(self.header)}",
                fix=f"did you mean {near!r}?" if near else _HEADER_NAMES,
            )
        return found[0]

    def words(self, column: int, *, allows_gaps: bool = False) -> Words:
        self.keep_texts([column])
        words = self._cells.words[column]
        if self._rows is not None:
            words = Words.of(words.texts, words.codes[self._rows])
        if not allows_gaps and "" in words.texts:
            raise self._incomplete(words.first_row(words.texts.index("")), column)
        return words

    def keep_texts(self, columns: Collection[int]) -> None:
        """Read again, all in one pass, those of the columns whose text was not kept."""
        if lost := set(columns) - self._cells.words.keys():
            self._cells.words |= cells.read_words(self._blocks(), lost)

    def texts(self, column: int, *, allows_gaps: bool = False) -> Array:
        texts, codes = self.words(column, allows_gaps=allows_gaps)
        strings: Array = np.array(texts)[codes]
        return strings

    def values(self, column: int, *, allows_gaps: bool = False) -> Array:
        """The column as numbers or, if it holds words, as strings."""
        read = self.numbers if self.is_numeric(column) else self.texts
        return read(column, allows_gaps=allows_gaps)

    def is_numeric(self, column: int) -> bool:
        """Whether most cells hold numbers, so that any other cell is a slip and not a category."""
        return column in self._cells.numbers or self._is_mostly(column, numerals.is_number_like)

    def is_dated(self, column: int) -> bool:
        if column in self._cells.numbers:
            return False
        test = partial(dates.is_date_like, stated=self._dialect.date_format)
        given = itertools.filterfalse(numerals.is_missing, self._cells.words[column].texts)
        return any(map(test, itertools.islice(given, _TRIED_AS_DATES))) and self._is_mostly(
            column, test
        )

    def is_empty(self, column: int) -> bool:
        if column in self._cells.words:
            return not any(self._cells.words[column].texts)
        return bool(np.isnan(self._cells.numbers[column]).all())

    def numbers(self, column: int, *, allows_gaps: bool = False) -> Array:
        """The column as float64, all of it within float32's range."""
        if column not in self._numbers:
            plain = self._cells.numbers.get(column)
            if plain is not None and self._rows is not None:
                plain = plain[self._rows]
            self._numbers[column] = self._parsed(column) if plain is None else plain
        return self._checked(self._numbers[column], column, allows_gaps)

    def days(
        self, column: int, usual_format: str | None = None, *, allows_gaps: bool = False
    ) -> tuple[Array, str]:
        """The column as days since 1970, and the format in which it is written."""
        words = self.words(column, allows_gaps=True)
        try:
            days, found = dates.parse_all(words.texts, self._dialect.date_format, usual_format)
        except dates.DateError as error:
            where = f"{words.texts[error.index][:60]!r} in the column {self.header[column]!r}"
            row = words.first_row(error.index)
            raise self.fault(f"{where} {error.problem}", row, fix=error.fix) from None
        return self._checked(days[words.codes], column, allows_gaps), found

    def complete(self, columns: Sequence[int], categorical: Collection[int] = ()) -> Table:
        """Without the rows that lack a value in any of these columns."""
        lacks = np.zeros(len(self), bool)
        for column in columns:
            if column in self._cells.numbers and column not in categorical:
                lacks |= np.isnan(self.numbers(column, allows_gaps=True))
                continue
            texts, codes = self.words(column, allows_gaps=True)
            is_words = column in categorical or not (
                self.is_numeric(column) or self.is_dated(column)
            )
            gaps = [not text if is_words else numerals.is_missing(text) for text in texts]
            lacks |= np.array(gaps)[codes]
        if lacks.all():
            raise self.fault("every row lacks a value", fix="--ignore the columns that are empty")
        if not lacks.any():
            return self
        kept = copy.copy(self)
        kept._rows, kept.lines, kept._numbers = np.flatnonzero(~lacks), self.lines[~lacks], {}
        return kept

    def place(self, row: int) -> str:
        return self.layout.place(int(self.lines[row]))

    def fault(self, problem: str, row: int | None = None, *, fix: str) -> ShapewrightError:
        place = self.path if row is None else self.place(row)
        return ShapewrightError("E_DATA", f"{place}: {problem}", fix=fix)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for at, name in enumerate(self.header):
            columns.setdefault(folded(name), []).append(at)
        return columns

    def _blocks(self) -> Iterator[Block]:
        for records, lines, start in self.layout.blocks(cells.block_size(len(self.header))):
            yield Block(self._data_in(records), lines if start > self._header_line else (), start)

    def _data_in(self, records: Iterable[Record]) -> Iterator[Record]:
        width, start = len(self.header), self._header_line
        for record in records:
            line, row = record
            if line <= start:
                continue
            if len(row) == width and row[0].strip()[:3] not in ("", "```"):
                yield record
            elif (row := trimmed(row)) and not row[0].startswith("```"):
                if len(row) > width:
                    raise ShapewrightError(
                        "E_DATA",
                        f"{self.layout.place(line)}: the row has {counted(len(row), 'cell')}, "
                        f"and the header {width}",
                        fix=f"name every column, and quote any value that holds {self.separator!r}",
                    )
                yield line, row + [""] * (width - len(row))

    def _settle_columns(self) -> None:
        """Numbers that were read in haste are kept only if `_parsed` would give the same."""
        numbers, every = self._cells.numbers, range(len(self.header))
        for at in [at for at, values in numbers.items() if (abs(values) > _LARGEST).any()]:
            del numbers[at]
        self.keep_texts([at for at in every if at not in numbers])
        if self._early_mark is None and (self.separator != "," or self.mark == ","):
            for at in self._cells.marked:
                numbers.pop(at, None)
            self.keep_texts(self._cells.marked)

    def _refuse_summary(self) -> None:
        last = len(self) - 1
        for texts, codes in self._cells.words.values():
            label = texts[codes[last]]
            if _TOTAL.fullmatch(label) and not any(
                label in other.texts and other.first_row(other.texts.index(label)) < last
                for other in self._cells.words.values()
            ):
                raise self.fault(f"the row {label!r} is a summary, not data", last, fix="delete it")

    def _is_mostly(self, column: int, test: Callable[[str], bool]) -> bool:
        texts, codes = self.words(column, allows_gaps=True)
        votes = [0 if numerals.is_missing(text) else 1 if test(text) else -1 for text in texts]
        return bool(np.bincount(codes) @ votes >= 0)

    def _parsed(self, column: int) -> Array:
        words = self.words(column, allows_gaps=True)
        mark = self._decimal or numerals.evident_mark(words.texts) or self.mark
        if mark is None:
            self._refuse_ambiguity(words, column)
        values = [numerals.parse(text, mark or ".") for text in words.texts]
        for index, (text, value) in enumerate(zip(words.texts, values, strict=True)):
            if (value is None or abs(value) > _LARGEST) and not numerals.is_missing(text):
                row = words.first_row(index)
                raise self._not_a_number(text, row, column, is_too_large=value is not None)
        numbers: Array = np.array(values, np.float64)[words.codes]
        return numbers

    def _checked(self, values: Array, column: int, allows_gaps: bool) -> Array:
        if not allows_gaps and (gaps := np.isnan(values)).any():
            raise self._incomplete(int(gaps.argmax()), column)
        return values

    def _refuse_ambiguity(self, words: Words, column: int) -> None:
        """1.234 is a fraction where commas separate the cells. Elsewhere it may be a thousand."""
        for index, text in enumerate(words.texts):
            point, comma = (numerals.parse(text, mark) for mark in numerals.MARKS)
            if point != comma and ("," in text or self.separator != ","):
                raise self.fault(
                    f"{text!r} in the column {self.header[column]!r} may be {point:g} or {comma:g}",
                    words.first_row(index),
                    fix="state the decimal mark: --decimal . or --decimal ,",
                )

    def _incomplete(self, row: int, column: int) -> ShapewrightError:
        text = next(own for line, own in self.records() if line == self.lines[row])[column].strip()
        return self.fault(
            f"the column {self.header[column]!r} has no value" + (f", only {text!r}" * bool(text)),
            row,
            fix="fill it in or delete the row; --impute fills in features, "
            "and train skips such rows with --drop-incomplete",
        )

    def _not_a_number(
        self, text: str, row: int, column: int, *, is_too_large: bool
    ) -> ShapewrightError:
        problem = "is not a number"
        fix = (
            "write a plain number, delete the row if it is not data, "
            "or give the column to --ignore or --categorical"
        )
        if is_too_large:
            problem = "is too large for float32"
        elif any(numerals.parse(text, mark) is not None for mark in numerals.MARKS):
            problem, fix = "has another decimal mark than the rest", "use one mark throughout"
        where = f"{text[:60]!r} in the column {self.header[column]!r}"
        return self.fault(f"{where} {problem}", row, fix=fix)


def read_table(
    path: Path,
    expected: Sequence[str] = (),
    dialect: Dialect = Dialect(),  # noqa: B008
) -> Table:
    """The table whose header is the row near the top that names most of the `expected` columns.

    Unless `has_header` says so, that row must not look like data. Without a header, the columns
    are named by their positions, from 1.
    """
    if dialect.decimal not in (None, *numerals.MARKS):
        message = f"the decimal mark is '.' or ',', not {dialect.decimal!r}"
        raise ShapewrightError("E_ARGUMENT", message)
    layouts = layouts_of(path, dialect.encoding, dialect.decimal)
    layout, header = headers.find(path, layouts, expected, dialect.has_header)
    if not isinstance(layout, Delimited | Sheet):
        dialect = dialect._replace(decimal=None)
    return Table(layout, header, dialect)
