"""How a table's columns become features. A value that is missing or unknown becomes zeros."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from shapewright.data.names import folded, shown
from shapewright.data.tables import Table
from shapewright.diagnostics import counted
from shapewright.ir.arrays import Array

MAX_CATEGORIES = 1000
# Beyond this many values, a column in which few repeat holds identifiers or free text.
_FEW_CATEGORIES = 20
# Values that differ by less than this share, as 0.3 and 0.1 + 0.2 do, are one constant.
_NOISE = 1e-14
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0


@dataclass(frozen=True)
class Quantity:
    """A column of numbers. The network sees `(value - mean) / std`."""

    name: str
    mean: float
    std: float

    @staticmethod
    def fitted(name: str, values: Array) -> Quantity:
        return Quantity(name, *_moments(values))

    @property
    def width(self) -> int:
        return 1

    def features(self, table: Table, imputes: bool) -> Array:
        values = table.numbers(table.find(self.name), allows_gaps=imputes)
        return _without_gaps(self.scaled(values)[:, None])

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

    def features(self, table: Table, imputes: bool) -> Array:
        words = table.words(table.find(self.name), allows_gaps=imputes)
        indices = indices_of(words.texts, self.values)
        if unseen := [at for at, text in enumerate(words.texts) if text and indices[at] < 0]:
            count = int(np.isin(words.codes, unseen).sum())
            warnings.warn(
                f"{table.place(words.first_row(unseen[0]))}: {words.texts[unseen[0]][:60]!r} in "
                f"the column {self.name!r} was not seen in training; in {counted(count, 'row')}, "
                f"the value counts as none of {shown(self.values)}",
                stacklevel=4,
            )
        rows: Array = np.eye(self.width + 1, self.width, dtype=np.float32)[indices[words.codes]]
        return rows


@dataclass(frozen=True)
class Date:
    """A column of dates: their standardised days, then a sine and a cosine for each period."""

    name: str
    mean: float
    std: float
    periods: tuple[float, ...]
    format: str

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.periods)

    def features(self, table: Table, imputes: bool) -> Array:
        days, _ = table.days(table.find(self.name), self.format, allows_gaps=imputes)
        angles = (2 * np.pi * (days % period) / period for period in self.periods)
        waves = (wave(angle) for angle in angles for wave in (np.sin, np.cos))
        return _without_gaps(np.stack([(days - self.mean) / self.std, *waves], 1, dtype=np.float32))


Column: TypeAlias = Quantity | Category | Date


def fit_column(
    table: Table, column: int, rows: Array, *, is_categorical: bool = False, imputes: bool = False
) -> Column:
    """The encoding of a column. Its statistics are those of `rows`."""
    name = table.header[column]
    if table.is_empty(column):
        raise table.fault(f"the column {name!r} has no value at all", fix=f"--ignore {name!r}")
    if not is_categorical and table.is_dated(column):
        days, form = table.days(column, allows_gaps=imputes)
        periods = (_YEAR, _WEEK, _DAY) if (days % _DAY > 0).any() else (_YEAR, _WEEK)
        return Date(name, *_moments(days[rows]), periods, form)
    if not is_categorical and table.is_numeric(column):
        return Quantity.fitted(name, table.numbers(column, allows_gaps=imputes)[rows])
    values = tuple(sorted(filter(None, table.words(column, allows_gaps=imputes).texts)))
    usual = MAX_CATEGORIES if is_categorical else max(_FEW_CATEGORIES, len(table) // 2)
    if len(values) > min(MAX_CATEGORIES, usual):
        raise table.fault(
            f"the column {name!r} is text with {len(values):,} different values, such as "
            f"{values[0][:40]!r}: too many for a category",
            fix=f"leave it out with --ignore {name!r}, or write plain numbers in it",
        )
    return Category(name, values)


def _moments(values: Array) -> tuple[float, float]:
    """The mean and the deviation of those that are given."""
    if not (values := values[~np.isnan(values)]).size:
        return 0.0, 1.0
    # Rounding makes the result the same on every CPU, whatever order NumPy sums in.
    mean, std = (float(f"{moment:.12g}") for moment in (values.mean(), values.std()))
    return mean, std if np.ptp(values) > _NOISE * abs(mean) else 1.0


def _without_gaps(features: Array) -> Array:
    features[np.isnan(features)] = 0
    return features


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
