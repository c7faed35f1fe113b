"""Training data in a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shapewright.data.columns import Category, Column, fit_column
from shapewright.data.names import folded, shown
from shapewright.data.preparation import Preparation
from shapewright.data.records import Sheet
from shapewright.data.sources.source import Reading, Source
from shapewright.data.streams import Rows
from shapewright.data.tables import read_table
from shapewright.diagnostics import counted
from shapewright.ir.arrays import Array
from shapewright.plan import Plan, format_shape


class TableFile(Source):
    """Every column but the target and the ignored ones is a feature."""

    options = ("impute", "categorical", "date-format")

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path)
        named = [reading.target] if reading.target else []
        table = read_table(path, [*named, *reading.ignored, *reading.categorical], reading.dialect)
        if isinstance(table.layout, Sheet):
            self.notes.append(f"read the sheet {table.layout.name!r} of {path}")
        if reading.needs_target and not named:
            problem = f"which of {shown(table.header)} is to be predicted?"
            raise self.fault(problem, "name the column with --target")
        target = [table.find(name) for name in named]
        left_out = {*target, *map(table.find, reading.ignored)}
        self._imputes = reading.imputes
        self._categorical = set(map(table.find, reading.categorical))
        table.keep_texts(self._categorical)
        self._features = []
        for at, name in enumerate(table.header):
            if name and at not in left_out:
                self._features.append(table.find(name))  # Refuses a name that is used twice.
            elif not name and not table.is_empty(at):
                self.notes.append(f"column {at + 1} of {path} has no name, so it is left out")
        if not self._features:
            raise self.fault("there is no column to learn from, besides the target")
        needed = (target + self._features * (not reading.imputes)) * reading.drops_incomplete
        self._table = table.complete(needed, self._categorical)
        self.count = len(self._table)
        if dropped := len(table) - self.count:
            self.notes.append(f"left out {counted(dropped, 'incomplete row')} of {path}")
        if reading.needs_target:
            read = self._table.texts if target[0] in self._categorical else self._table.values
            self.target_name, self.target = table.header[target[0]], read(target[0])

    def input_row(self) -> tuple[str, Sequence[int]]:
        return "float32", [_width(self._columns(np.arange(self.count)))]

    def fit(self, plan: Plan, rows: Array, known: Preparation) -> Preparation:
        names = {folded(self._table.header[at]) for at in self._features}
        is_known = names == {folded(column.name) for column in known.columns}
        columns = known.columns if is_known else self._columns(rows)
        self._imputes |= is_known and known.imputes
        self._categorical |= {
            self._table.find(column.name) for column in columns if isinstance(column, Category)
        }
        width, shape = _width(columns), plan.input_shape[1:]
        fixed = tuple(size for size in shape if isinstance(size, int))
        if len(plan.inputs) > 1 or plan.input_dtype != "float32":
            problem = "a table feeds one float32 input, and this network takes something else"
            raise self.fault(problem, "save an array for each input in a .npz file")
        if fixed == shape and math.prod(fixed) != width:
            parts = [c.name if c.width == 1 else f"{c.name} x{c.width}" for c in columns]
            raise self.fault(
                f"the network takes {format_shape(plan.input_shape)}, but the columns make "
                f"{counted(width, 'feature')}: {shown(parts)}",
                f"--ignore some columns, or give --input B,{width}",
            )
        row = fixed if fixed == shape else (width,)
        return Preparation(columns, row, imputes=self._imputes)

    def inputs(self, plan: Plan, preparation: Preparation) -> list[Rows]:
        return [preparation.features(self._table)]

    def contents(self, inputs: list[Rows]) -> list[Rows]:
        # The inputs' scale depends on which rows are held out.
        return super().contents(list(map(self._as_written, self._features)))

    def place(self, row: int) -> str:
        return self._table.place(row)

    def _as_written(self, column: int) -> Array:
        is_text = column in self._categorical or self._table.is_dated(column)
        return (self._table.texts if is_text else self._table.values)(column, allows_gaps=True)

    def _columns(self, rows: Array) -> tuple[Column, ...]:
        return tuple(
            fit_column(
                self._table, at, rows, is_categorical=at in self._categorical, imputes=self._imputes
            )
            for at in self._features
        )


def _width(columns: Sequence[Column]) -> int:
    return sum(column.width for column in columns)
