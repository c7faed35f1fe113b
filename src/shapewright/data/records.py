"""A table's file as rows of text, be it CSV, a workbook or Parquet."""

from __future__ import annotations

import codecs
import csv
import datetime
import itertools
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.diagnostics.files import marked_encoding

DELIMITED_SUFFIXES = (".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIX = ".parquet"
SUFFIXES = (*DELIMITED_SUFFIXES, *WORKBOOK_SUFFIXES, PARQUET_SUFFIX)

_SEPARATORS = ",;\t|"
_BLOCK_CHARACTERS = 1 << 18
_USUAL_ROWS = 256
_LARGEST_C_LONG = 2**31 - 1
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")

Record: TypeAlias = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


class Block(NamedTuple):
    """Some rows. If none has a quotation mark, `lines` has their text, from the line `start` on."""

    records: Iterable[Record]
    lines: Sequence[str] = ()
    start: int = 0


@dataclass(frozen=True, eq=False)
class Layout(ABC):
    """One way to read a file as rows. It can be read any number of times."""

    path: Path

    @abstractmethod
    def records(self, *, strict: bool = True) -> Iterator[Record]: ...

    def blocks(self, size: int) -> Iterator[Block]:
        records = self.records()
        return map(Block, iter(lambda: list(itertools.islice(records, size)), []))

    def place(self, line: int) -> str:
        return f"{self.path}, row {line}"

    def rows(self) -> Iterator[Row]:
        """Those that hold anything, up to any fault in the quoting."""
        rows = (Row(line, trimmed(cells)) for line, cells in self.records(strict=False))
        return (row for row in rows if row.cells)


@dataclass(frozen=True, eq=False)
class Delimited(Layout):
    separator: str
    encoding: str | None

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def records(self, *, strict: bool = True) -> Iterator[Record]:
        return self._records(self._lines(), 1, strict=strict)

    def blocks(self, size: int) -> Iterator[Block]:
        rest, start = self._lines(), 1
        while lines := list(itertools.islice(rest, size)):
            if '"' not in "".join(lines):
                yield Block(self._records(lines, start), lines, start)
                start += len(lines)
                continue
            records, end = [], start + len(lines)
            for line, cells in self._records(itertools.chain(lines, rest), start):
                records.append((line, cells))
                if (start := line + 1 + "".join(cells).count("\n")) >= end:
                    break
            yield Block(records)

    def _lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(map(_normalised, read_lines(self.path, self.encoding)))

    def _records(self, lines: Iterable[str], start: int, strict: bool = True) -> Iterator[Record]:
        csv.field_size_limit(_LARGEST_C_LONG)  # A cell is no longer than its file.
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)
        line = start
        try:
            for cells in reader:
                yield line, cells
                line = start + reader.line_num
        except csv.Error as error:
            if strict:
                raise ShapewrightError(
                    "E_DATA",
                    f"{self.place(line)}: a quotation mark is unclosed or misplaced ({error})",
                    fix='quote the whole cell, and write each " inside it as ""',
                ) from None


@dataclass(frozen=True, eq=False)
class Sheet(Layout):
    """`mark` is the decimal mark with which its numbers are written out."""

    name: str
    values: Sequence[Sequence[Any]]
    mark: str

    def place(self, line: int) -> str:
        return f"{self.path}, sheet {self.name!r}, row {line}"

    def records(self, *, strict: bool = True) -> Iterator[Record]:
        return enumerate((list(map(self._text, row)) for row in self.values), 1)

    def _text(self, value: Any) -> str:
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", self.mark)
        if isinstance(value, datetime.datetime):
            return str(value).removesuffix(" 00:00:00")
        return _normalised([str(value)])[0]


@dataclass(frozen=True, eq=False)
class Parquet(Layout):
    """The names of its columns come first, as row 0."""

    def records(self, *, strict: bool = True) -> Iterator[Record]:
        parquet = import_extra("pyarrow.parquet", "parquet", f"reading {self.path.name}")
        import pyarrow

        try:
            with parquet.ParquetFile(self.path) as file:
                names = file.schema_arrow.names
                yield 0, ["" if name.startswith("__index_level_") else name for name in names]
                batches = (
                    map(_texts, each.columns) for each in file.iter_batches(_USUAL_ROWS * 16)
                )
                rows = (row for columns in batches for row in zip(*columns, strict=True))
                yield from enumerate(map(list, rows), 1)
        except (OSError, pyarrow.ArrowException) as error:
            raise ShapewrightError("E_FILE", f"cannot read {self.path}: {error}") from None


def _texts(column: Any) -> list[str]:
    import pyarrow

    try:
        return _normalised(column.cast("string").fill_null("").to_pylist())
    except pyarrow.ArrowException:  # Lists and bytes, in a column that may well be ignored.
        return ["" if value is None else repr(value) for value in column.to_pylist()]


def layouts_of(path: Path, encoding: str | None, decimal: str | None) -> list[Layout]:
    """The ways to read a file: by each separator, or each sheet."""
    suffix = path.suffix.lower()
    if suffix == PARQUET_SUFFIX:
        return [Parquet(path)]
    if suffix not in WORKBOOK_SUFFIXES:
        return [Delimited(path, separator, encoding) for separator in _SEPARATORS]
    calamine = import_extra("python_calamine", "excel", f"reading {path.name}")
    try:
        book = calamine.CalamineWorkbook.from_path(str(path))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
        }
        values = {name: each.to_python(skip_empty_area=False) for name, each in sheets.items()}
    except (OSError, calamine.CalamineError) as error:
        message = f"cannot read the workbook {path}: {error}"
        raise ShapewrightError("E_FILE", message, fix="save it again, or as CSV") from None
    return [Sheet(path, name, rows, decimal or ".") for name, rows in values.items() if rows]


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the spaces around each, and the empty ones at the end."""
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def read_lines(path: Path, encoding: str | None) -> Iterator[list[str]]:
    """A text file in blocks of lines. The mark of UTF-16 or UTF-32 outweighs `encoding`."""
    count, fix = 0, "name its encoding, as in --encoding cp1252, or save it as UTF-8"
    try:
        with path.open("rb") as start:
            encoding = marked_encoding(start.read(4)) or encoding or "utf-8"
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            while lines := file.readlines(_BLOCK_CHARACTERS):
                text = "".join(lines)
                if ("\0" in text or not text.isascii()) and (stray := _NOT_TEXT.search(text)):
                    line = count + text.count("\n", 0, stray.start()) + 1
                    byte = f"byte 0x{ord(stray[0]) & 255:X}"
                    if stray[0] == "\0":
                        byte, fix = "a NUL byte", "delete it; UTF-16 needs --encoding utf-16-le"
                    name = codecs.lookup(encoding).name.upper().removesuffix("-SIG")
                    message = f"{path}, line {line}: {byte} is not valid {name} text"
                    raise ShapewrightError("E_DATA", message, fix=fix)
                count += len(lines)
                yield lines
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise ShapewrightError("E_DATA", f"{path} is not {encoding}: {error}", fix=fix) from None
    except LookupError:
        message, fix = f"{encoding!r} is no encoding", "give one such as cp1252 or shift_jis"
        raise ShapewrightError("E_ARGUMENT", message, fix=fix) from None


def _normalised(texts: list[str]) -> list[str]:
    if all(map(str.isascii, texts)):
        return texts
    composed = (unicodedata.normalize("NFC", text) for text in texts)
    return [text.replace("\ufeff", "").replace("\u200b", "") for text in composed]
