"""Holds a table's columns compactly, so that a million rows need no million strings."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from shapewright.data.records import Block, Record
from shapewright.ir.arrays import Array

# So many cells are converted at once. Their strings then stay in the cache.
_BLOCK_CELLS = 1 << 14
_LEAST_ROWS = 128
_USUAL_GAPS = frozenset(["", "NA", "N/A", "nan", "NaN", "null", "NULL", "?", "-", "#N/A"])


class Words(NamedTuple):
    """A column as its different texts, in the order of the file, and each cell's index in those."""

    texts: list[str]
    codes: Array

    @staticmethod
    def of(texts: Sequence[str], codes: Array) -> Words:
        """Without the texts that no cell has."""
        used, first, codes = np.unique(codes, return_index=True, return_inverse=True)
        order = first.argsort()
        return Words([texts[at] for at in used[order]], order.argsort()[codes])

    def first_row(self, index: int) -> int:
        return int((self.codes == index).argmax())


class Cells:
    """One pass over the records, which gives each column as `numbers` or as `words`.

    A column is `numbers` if every cell is a plain number with this decimal `mark`, or a gap, which
    becomes NaN. One that begins so and goes on otherwise is neither, and needs a second pass.
    """

    def __init__(self, blocks: Iterable[Block], width: int, separator: str, mark: str) -> None:
        self.marked: set[int] = set()
        """Columns in which the mark may occur."""
        self._width, self._separator, self._mark = width, separator, mark
        self._lines, self._numbers = array("q"), {at: array("d") for at in range(width)}
        self._words: dict[int, _WordList] = {}
        for block in blocks:
            if not self._add_lines(block.lines, block.start):
                self._add_records(list(block.records))
        self.lines: Array = np.frombuffer(self._lines, np.int64)
        self.numbers: dict[int, Array] = {k: np.frombuffer(v) for k, v in self._numbers.items()}
        self.words = {at: each.finished() for at, each in self._words.items()}

    def _add_lines(self, lines: Sequence[str], start: int) -> bool:
        """NumPy is three times as quick, for rows that are all like those before them."""
        text = "".join(lines)
        if not (self._numbers and self._mark == "." and text.strip()) or "```" in text:
            return False
        kinds = [("", "f8" if at in self._numbers else "O") for at in range(self._width)]
        try:
            rows = np.loadtxt(lines, kinds, comments=None, delimiter=self._separator, ndmin=1)
        except ValueError:
            return False
        numbers = np.array([rows[f"f{at}"] for at in self._numbers])
        if len(rows) != len(lines) or not np.isfinite(numbers).all():
            return False
        for kept, values in zip(self._numbers.values(), numbers, strict=True):
            kept.frombytes(values.tobytes())
        for at, words in self._words.items():
            words.extend(rows[f"f{at}"])
        self._lines.frombytes(np.arange(start, start + len(lines), dtype=np.int64).tobytes())
        self.marked.update(self._numbers if "." in text else ())
        return True

    def _add_records(self, records: Sequence[Record]) -> None:
        for at, cells in enumerate(zip(*(row for _, row in records), strict=True)):
            if at in self._numbers:
                if (values := self._plain(at, cells, self._mark)) is not None:
                    self._numbers[at].frombytes(values.tobytes())
                elif not self._numbers.pop(at):
                    self._words[at] = _WordList()
            if at in self._words:
                self._words[at].extend(cells)
        self._lines.extend(line for line, _ in records)

    def _plain(self, column: int, cells: Sequence[str], mark: str) -> Array | None:
        count, is_given = len(cells), None
        text = "".join(cells)
        if not (all(cells) and _has_only_digits(text, mark)):
            is_given = ~np.fromiter(map(_USUAL_GAPS.__contains__, cells), bool, count)
            cells = list(itertools.compress(cells, is_given.tolist()))
            if not _has_only_digits(text := "".join(cells), mark):
                return None
        if mark in text:
            self.marked.add(column)
            cells = cells if mark == "." else [cell.replace(mark, ".") for cell in cells]
        try:
            values = np.fromiter(map(float, cells), np.float64, len(cells))
        except ValueError:
            return None
        if is_given is None:
            return values
        with_gaps = np.full(count, np.nan)
        with_gaps[is_given] = values
        return with_gaps


def block_size(width: int) -> int:
    return max(_BLOCK_CELLS // width, _LEAST_ROWS)


def read_words(blocks: Iterable[Block], columns: Collection[int]) -> dict[int, Words]:
    lists = {at: _WordList() for at in columns}
    for block in blocks:
        rows = [cells for _, cells in block.records]
        for at, each in lists.items():
            each.extend(cells[at] for cells in rows)
    return {at: each.finished() for at, each in lists.items()}


class _WordList:
    def __init__(self) -> None:
        self._indices: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._codes = array("i")

    def extend(self, cells: Iterable[str]) -> None:
        self._codes.extend(map(self._indices.__getitem__, map(str.strip, cells)))

    def finished(self) -> Words:
        return Words(list(self._indices), np.frombuffer(self._codes, np.intc))


def _has_only_digits(text: str, mark: str) -> bool:
    """With signs and exponents. `float` would also take `inf`, `1_000` and other scripts."""
    return text.isascii() and not text.encode().translate(None, b"0123456789eE+- " + mark.encode())
