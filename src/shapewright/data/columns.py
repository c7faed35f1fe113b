"""How a table's columns become features: numbers are standardised, and words become one-hot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from shapewright.data.tables import Table, folded, shown
from shapewright.ir.arrays import Array

MAX_CATEGORIES = 1000
# Beyond this many values, a column in which few repeat holds identifiers or free text.
_FEW_CATEGORIES = 20


@dataclass(frozen=True)
class Quantity:
    """A column of numbers. The network sees `(value - mean) / std`."""

    name: str
    mean: float
    std: float

    @staticmethod
    def fitted(name: str, values: Array) -> Quantity:
        # Rounding makes the result the same on every CPU, whatever order NumPy sums in.
        mean, std = (float(f"{moment:.12g}") for moment in (values.mean(), values.std()))
        return Quantity(name, mean, std if np.ptp(values) else 1.0)

    @property
    def width(self) -> int:
        return 1

    def features(self, table: Table) -> Array:
        return self.scaled(table.numbers(table.find(self.name)))[:, None]

    def scaled(self, values: Array) -> Array:
        return ((values - self.mean) / self.std).astype(np.float32)

    def restored(self, scaled: Array) -> Array:
        return (scaled.astype(np.float64) * self.std + self.mean).astype(np.float32)


@dataclass(frozen=True)
class Category:
    """A column of words, with a feature for each."""

    name: str
    values: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.values)

    def features(self, table: Table) -> Array:
        texts = table.texts(table.find(self.name))
        indices = indices_of(texts, self.values)
        if (indices < 0).any():
            at = int(indices.argmin())
            raise table.fault(
                f"{texts[at]!r} in the column {self.name!r} was not seen in training",
                table.rows[at],
                fix=f"the known values are {shown(self.values)}",
            )
        return np.eye(self.width, dtype=np.float32)[indices]


Column: TypeAlias = Quantity | Category


def fit_column(table: Table, column: int, rows: Array) -> Column:
    """The encoding of a column. Its statistics are those of `rows`."""
    name = table.header[column]
    if table.is_numeric(column):
        return Quantity.fitted(name, table.numbers(column)[rows])
    values = tuple(sorted(set(table.texts(column))))
    if len(values) > min(MAX_CATEGORIES, max(_FEW_CATEGORIES, len(table.rows) // 2)):
        raise table.fault(
            f"the column {name!r} is text with {len(values):,} different values, such as "
            f"{values[0][:40]!r}: too many for a category",
            fix=f"leave it out with --ignore {name!r}, or write plain numbers in it",
        )
    return Category(name, values)


def indices_of(texts: Sequence[str], values: Sequence[str]) -> Array:
    """Where each text is among `values`, or -1. Spelling matters only if it tells two apart."""
    exact = {value: at for at, value in enumerate(values)}
    loose: dict[str, int] = {}
    for value, at in exact.items():
        loose[folded(value)] = -1 if folded(value) in loose else at
    found = [exact[text] if text in exact else loose.get(folded(text), -1) for text in texts]
    return np.array(found, np.int64)


def lookalikes(values: Sequence[str]) -> list[str]:
    """The first values that differ only in letter case, spacing or a final period."""
    groups: dict[str, list[str]] = {}
    for value in values:
        groups.setdefault(folded(value), []).append(value)
    return next((group for group in groups.values() if len(group) > 1), [])
