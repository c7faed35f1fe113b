"""Holds a table's columns compactly, so that a million rows need no million strings."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shapewright.data import numerals
from shapewright.data.records import Record
from shapewright.ir.arrays import Array

# So many cells are converted at once. Their strings then stay in the cache.
_BLOCK_CELLS = 1 << 13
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

    def __init__(self, records: Iterable[Record], width: int, mark: str) -> None:
        self.marked: set[int] = set()
        """The columns of numbers in which the mark occurs."""
        lines, numbers = array("q"), {at: array("d") for at in range(width)}
        words: dict[int, _WordList] = {}
        for block in _blocks(records, width):
            own_lines, rows = zip(*block, strict=True)
            for at, cells in enumerate(zip(*rows, strict=True)):
                if at in numbers:
                    if (values := self._plain(at, cells, mark)) is not None:
                        numbers[at].frombytes(values.tobytes())
                    elif not numbers.pop(at):
                        words[at] = _WordList()
                if at in words:
                    words[at].extend(cells)
            lines.extend(own_lines)
        self.lines: Array = np.frombuffer(lines, np.int64)
        self.numbers: dict[int, Array] = {at: np.frombuffer(each) for at, each in numbers.items()}
        self.words = {at: each.finished() for at, each in words.items()}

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


def read_words(records: Iterable[Record], width: int, columns: Collection[int]) -> dict[int, Words]:
    lists = {at: _WordList() for at in columns}
    for block in _blocks(records, width):
        for at, each in lists.items():
            each.extend(cells[at] for _, cells in block)
    return {at: each.finished() for at, each in lists.items()}


def evident_mark(records: Iterable[Record], width: int) -> str | None:
    """The decimal mark that the first cells show, if they do."""
    block = next(_blocks(records, width), [])
    return numerals.evident_mark(cell.strip() for _, cells in block for cell in cells)


class _WordList:
    def __init__(self) -> None:
        self._indices: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._codes = array("i")

    def extend(self, cells: Iterable[str]) -> None:
        self._codes.extend(map(self._indices.__getitem__, map(str.strip, cells)))

    def finished(self) -> Words:
        return Words(list(self._indices), np.frombuffer(self._codes, np.intc))


def _blocks(records: Iterable[Record], width: int) -> Iterator[list[Record]]:
    records, count = iter(records), max(_BLOCK_CELLS // width, 256)
    return iter(lambda: list(itertools.islice(records, count)), [])


def _has_only_digits(text: str, mark: str) -> bool:
    """With signs and exponents. `float` would also take `inf`, `1_000` and other scripts."""
    return text.isascii() and not text.encode().translate(None, b"0123456789eE+- " + mark.encode())
