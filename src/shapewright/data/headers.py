"""Tells a table's header from a row of its data."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from shapewright.data import numerals

Cells = Sequence[str]

# Rising numbers from here on name columns, as years and wavelengths do.
_LEAST_NUMBERED_NAME = 100


def is_data(row: Cells, others: Sequence[Cells], names: Collection[str], *, is_first: bool) -> bool:
    """Whether `row` is like the `others`. `names` are its cells that the user gave as names."""
    numbers = list(filter(numerals.is_number_like, row))
    is_alike = bool(numbers) and not (is_first and _are_column_labels(numbers, names))
    for at, cell in enumerate(row):
        if cell in numbers or numerals.is_missing(cell):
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
