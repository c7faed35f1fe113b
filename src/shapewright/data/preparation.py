"""What training did to its data. It is saved with the model, so that new data gets the same."""

from __future__ import annotations

import json
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shapewright.data.columns import Category, Column, Date, Quantity
from shapewright.data.images import Recipe, read_image
from shapewright.data.processors import channels_of, recipe_of
from shapewright.data.tables import Dialect, Table, read_table
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.weights.locations import Location
from shapewright.weights.saved import PREPARATION_KEY, read_preparation

VERSION = 3  # It added dates and imputing. The oldest version that says all is written.
# What a recipe held in version 1.
_FIRST_RECIPE_FIELDS = ("size", "keeps_aspect", "crop", "filter", "scale", "mean", "std")


@dataclass(frozen=True)
class Preparation:
    """How a trained model's inputs are made, and what its outputs mean.

    `columns` are set for a table and `image` for pictures. `shape` is that of one row of a table as
    the network takes it. `classes` are set for a classifier, and `target` for a column of numbers.
    If it `imputes`, a table may lack values.
    """

    columns: tuple[Column, ...] = ()
    shape: tuple[int, ...] = ()
    image: Recipe | None = None
    classes: tuple[str, ...] = ()
    target: Quantity | None = None
    imputes: bool = False

    @staticmethod
    def of(weights: Location | None) -> Preparation | None:
        """The preparation saved with these weights, if `shapewright train` made them."""
        if weights is None:
            return None
        text = read_preparation(weights)
        return None if text is None else Preparation.from_json(text, os.fspath(weights))

    @staticmethod
    def for_weights(weights: Location) -> Preparation:
        """As `of`, or else from the image settings that were published with the weights."""
        if trained := Preparation.of(weights):
            return trained
        recipe = recipe_of(location := os.fspath(weights))
        return Preparation(image=recipe and recipe.for_channels(channels_of(location)))

    def to_metadata(self) -> dict[str, str]:
        """The texts for `Model.save` from which `of` and `shapewright run` read this."""
        return {PREPARATION_KEY: self.to_json()}

    def read_table(
        self,
        path: Location,
        decimal: str | None = None,
        *,
        has_header: bool | None = None,
        encoding: str | None = None,
        date_format: str | None = None,
    ) -> Array:
        """The rows of a table as a batch. Columns are found by name, and others are ignored."""
        stated = {"encoding": encoding, "date_format": date_format}
        return self.features(self.open_table(Path(path), decimal, has_header=has_header, **stated))

    def read_image(self, path: Location) -> Array:
        """A picture as a batch of one."""
        if self.image is None:
            raise ShapewrightError("E_ARGUMENT", "this model was not trained on images")
        return read_image(Path(path), len(self.image.mean), self.image)

    def open_table(
        self,
        path: Path,
        decimal: str | None,
        *,
        has_header: bool | None = None,
        encoding: str | None = None,
        date_format: str | None = None,
    ) -> Table:
        if not self.columns:
            raise ShapewrightError("E_ARGUMENT", "this model was not trained on a table")
        dialect = Dialect(decimal, has_header, encoding, date_format)
        return read_table(path, [column.name for column in self.columns], dialect)

    def features(self, table: Table) -> Array:
        table.keep_texts([table.find(c.name) for c in self.columns if not isinstance(c, Quantity)])
        rows, end = np.empty((len(table), math.prod(self.shape)), np.float32), 0
        for column in self.columns:
            rows[:, end : (end := end + column.width)] = column.features(table, self.imputes)
        return rows.reshape(-1, *self.shape)

    def to_json(self) -> str:
        saved = asdict(self)
        if self.imputes or any(isinstance(column, Date) for column in self.columns):
            return json.dumps({"version": VERSION, **saved})
        del saved["imputes"]
        first = saved["image"] and {key: saved["image"][key] for key in _FIRST_RECIPE_FIELDS}
        if first and Recipe(**first) != self.image:
            return json.dumps({"version": 2, **saved})
        return json.dumps({"version": 1, **saved, "image": first})

    @staticmethod
    def from_json(text: str, origin: str) -> Preparation:
        try:
            saved = json.loads(text, object_hook=_with_tuples)
            if saved["version"] not in range(1, VERSION + 1):
                raise ShapewrightError(
                    "E_STATE_VERSION",
                    f"{origin} describes its data in format {saved['version']}, not {VERSION}",
                    fix="upgrade Shapewright",
                )
            columns = tuple(map(_column, saved["columns"]))
            if columns and sum(column.width for column in columns) != math.prod(saved["shape"]):
                raise TypeError("the columns do not fill the shape")
            image = saved["image"] and Recipe(**saved["image"])
            target = saved["target"] and Quantity(**saved["target"])
            imputes = bool(saved.get("imputes"))
            return Preparation(columns, saved["shape"], image, saved["classes"], target, imputes)
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            message = f"{origin} has a malformed description of its data: {error!r}"
            raise ShapewrightError("E_SCHEMA", message) from None


def _column(saved: dict[str, Any]) -> Column:
    if "values" in saved:
        return Category(**saved)
    return Date(**saved) if "periods" in saved else Quantity(**saved)


def _with_tuples(saved: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}
