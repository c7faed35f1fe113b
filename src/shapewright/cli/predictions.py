"""Writes what `run` predicts as CSV, beside what it was predicted from."""

from __future__ import annotations

import codecs
import csv
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shapewright.cli.inputs import Batch
from shapewright.data import numerals, records
from shapewright.data.names import folded
from shapewright.data.tables import Table
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.writing import replacing
from shapewright.ir.arrays import Array

SUFFIXES = records.DELIMITED_SUFFIXES

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Ranking: TypeAlias = Callable[[Array], Sequence[Mapping[str, Any]]]
"""Gives the likeliest classes for one sample's scores."""


class Call(NamedTuple):
    batch: Batch
    outputs: Mapping[str, Array]


def write(path: Path, calls: Iterator[Call], ranking: Ranking | None = None) -> None:
    """A row for each sample. A table's rows keep their cells, its separator and its mark."""
    first = next(calls)
    table = first.batch.table
    separator = table.separator.replace("\t", ",") if table else ","
    mark = (table and table.mark) or "."
    header = table.header if table else ["input"]
    names, subjects = _result_names(first.outputs, ranking), _Subjects(header)
    with replacing(path) as file:
        text = codecs.getwriter("utf-8")(file, "replace")
        writer = csv.writer(text, delimiter="\t" if path.suffix == ".tsv" else separator)
        writer.writerow(map(as_text, [*header, *_unlike(names, header)]))
        for batch, outputs in itertools.chain([first], calls):
            if _result_names(outputs, ranking) != names:
                message = "the outputs of these inputs differ in shape, so they cannot share a file"
                raise ShapewrightError("E_RUNTIME", message, fix="run them one at a time")
            for sample in zip(*outputs.values(), strict=True):
                results = _results(sample, ranking, mark)
                writer.writerow([*map(as_text, subjects.next_of(batch)), *results])


def as_text(cell: str) -> str:
    """With an apostrophe, if a spreadsheet would take it for a formula."""
    if not cell.lstrip(" ").startswith(_FORMULA_STARTS) or not cell.strip("-"):
        return cell
    is_number = any(numerals.parse(cell.strip(), mark) is not None for mark in numerals.MARKS)
    return cell if is_number else f"'{cell}"


class _Subjects:
    """The cells that say what each sample is: a table's row, a title, or a running number."""

    def __init__(self, header: Sequence[str]) -> None:
        self._header, self._numbers = header, itertools.count()
        self._source: Table | Batch | None = None
        self._rows: Iterator[Sequence[str]] = iter(())

    def next_of(self, batch: Batch) -> Sequence[str]:
        if (source := batch.table or batch) is not self._source:
            self._source, self._rows = source, ([title] for title in batch.titles)
            if table := batch.table:
                if table.header != self._header:
                    fix = "run the tables one at a time"
                    raise table.fault("its columns differ from the first table's", fix=fix)
                self._rows = (cells for _, cells in table.records())
        return next(self._rows, None) or [str(next(self._numbers))]


def _result_names(outputs: Mapping[str, Array], ranking: Ranking | None) -> list[str]:
    counts = {array.shape[:1] for array in outputs.values()}
    if len(counts) > 1 or () in counts:
        message = "the outputs have no batch axis in common, so they make no rows"
        raise ShapewrightError("E_ARGUMENT", message, fix="write a .npz file")
    first, *others = outputs.values()
    if ranking:
        count = len(ranking(np.zeros(first.shape[1:])))
        ranks = ["", *(f"_{rank + 1}" for rank in range(1, count))]
        return [name + rank for rank in ranks for name in ("prediction", "probability")]
    if not others and math.prod(first.shape[1:]) == 1:
        return ["prediction"]
    return [
        "_".join([name, *map(str, index)])
        for name, array in outputs.items()
        for index in np.ndindex(array.shape[1:])
    ]


def _results(sample: Sequence[Array], ranking: Ranking | None, mark: str) -> Iterator[str]:
    if ranking is None:
        yield from (str(value).replace(".", mark) for each in sample for value in np.ravel(each))
        return
    for each in ranking(sample[0]):
        yield as_text(each["name"])
        yield f"{each['probability']:.6g}".replace(".", mark)


def _unlike(names: Sequence[str], taken: Sequence[str]) -> Iterator[str]:
    known = set(map(folded, taken))
    for name in names:
        while folded(name) in known:
            name = f"new_{name}"
        yield name
