"""The three kinds of training data, read but not yet fitted to a network."""

from __future__ import annotations

import math
import os
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapewright.data import images, tables
from shapewright.data.columns import Column, fit_column
from shapewright.data.preparation import Preparation
from shapewright.data.tables import shown
from shapewright.diagnostics import ShapewrightError, counted
from shapewright.diagnostics.extras import import_extra
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.plan import Plan, format_shape
from shapewright.tensor import DTYPES
from shapewright.uir.archives import read_arrays

TARGET_NAMES = ("y", "target", "targets", "label", "labels")
CLASSES_NAME = "classes"


class Reading(NamedTuple):
    """How to read the data. Without `needs_target`, the network computes its own loss."""

    target: str | None = None
    ignored: Sequence[str] = ()
    decimal: str | None = None
    drops_incomplete: bool = False
    needs_target: bool = True
    has_header: bool | None = None


class Source(ABC):
    """`target` holds numbers or names, one entry for each example. `notes` are for the user."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self.target: Array | None = None
        self.target_name = ""
        self.class_names: tuple[str, ...] = ()
        self.notes: list[str] = []

    @abstractmethod
    def input_row(self) -> tuple[str, Sequence[int]]:
        """The dtype and shape of one example, for a definition that leaves its input open."""

    @abstractmethod
    def fit(self, plan: Plan, rows: Array, known: Preparation) -> Preparation:
        """The preparation of the inputs: what is `known` from earlier training, or from `rows`."""

    @abstractmethod
    def inputs(self, plan: Plan, preparation: Preparation) -> list[Array]:
        """An array for each of the plan's inputs. Pictures stay bytes, to save memory."""

    def contents(self, inputs: list[Array]) -> list[Array]:
        """What tells this data from other data, given the `inputs` that were made from it."""
        return inputs if self.target is None else [*inputs, self.target]

    def place(self, row: int) -> str:
        return f"{self.path}, example {row}"

    def fault(self, problem: str, fix: str | None = None) -> ShapewrightError:
        return ShapewrightError("E_DATA", f"{self.path}: {problem}", fix=fix)


def open_source(path: Path, reading: Reading) -> Source:
    suffix = path.suffix.lower()
    if not os.path.exists(path):  # noqa: PTH110 (Path's raises for a long name)
        raise ShapewrightError("E_FILE", f"cannot read {path}: there is no such file or folder")
    if path.is_dir():
        return Pictures(path, reading)
    if suffix == ".npz":
        return Archive(path, reading)
    if suffix in (*tables.SUFFIXES, *tables.WORKBOOK_SUFFIXES, ".txt"):
        return Rows(path, reading)
    fix = "give a .npz file, a .csv file, or a folder with a folder of images for each class"
    raise ShapewrightError("E_DATA", f"{path} is not a kind of data that can be read", fix=fix)


def converted(array: Array, dtype: str, what: str) -> Array:
    """Numbers of any type as a port's dtype, provided that they fit and are finite."""
    wanted = NUMPY_DTYPES[DTYPES[dtype]]
    if array.dtype.kind not in "biuf":
        raise ShapewrightError("E_DATA", f"{what} holds {array.dtype.name}, not real numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.asarray(array, wanted, order="C")
    is_sound = np.isfinite(result) if wanted.kind == "f" else result == array
    if not is_sound.all():
        at = np.unravel_index(is_sound.argmin(), array.shape)
        message = f"{what} holds {array[at]} at {list(map(int, at))}, which is no finite {dtype}"
        raise ShapewrightError("E_DATA", message)
    return result


class Archive(Source):
    """A `.npz` file with an array for each input, the target, and perhaps the classes' names."""

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path)
        arrays = read_arrays(path)
        if not arrays:
            raise self.fault("it holds no arrays", "write it with numpy.savez(path, x=..., y=...)")
        held = shown(list(arrays))
        if strays := [name for name in reading.ignored if name not in arrays]:
            raise self.fault(f"there is no array {strays[0]!r} to ignore, only {held}")
        if CLASSES_NAME in arrays and reading.target != CLASSES_NAME:
            self.class_names = tuple(arrays.pop(CLASSES_NAME).astype(str).ravel().tolist())
        if reading.needs_target:
            names = [reading.target] if reading.target else TARGET_NAMES
            self.target_name = next((name for name in names if name in arrays), "")
            if not self.target_name:
                problem = f"there is no array {names[0]!r}, only {held}"
                raise self.fault(problem, "name the target's array with --target")
            self.target = arrays[self.target_name]
            if self.target.dtype.kind not in "biufUS":
                problem = f"{self.target_name} holds {self.target.dtype.name}"
                raise self.fault(problem, "a target is real numbers or names")
        self._arrays = {name: arrays[name] for name in arrays if name not in reading.ignored}
        first = next(iter(arrays.values()), None) if self.target is None else self.target
        if first is None or first.ndim == 0 or not first.size:
            raise self.fault("there are no examples")
        self.count = len(first)

    def input_row(self) -> tuple[str, Sequence[int]]:
        arrays = self._others() or self._arrays
        if len(arrays) != 1:
            problem = f"the input could be any of {shown(list(arrays))}"
            raise self.fault(problem, "state the network's inputs, or --ignore the other arrays")
        ((name, array),) = arrays.items()
        if array.ndim == 1:
            problem = f"{name} is {format_shape(array.shape)}, with no axis for features"
            raise self.fault(problem, f"save {name}[:, None]")
        is_ids = array.dtype.kind == "i" and array.dtype.itemsize >= 4
        return "int64" if is_ids else "float32", array.shape[1:]

    def fit(self, plan: Plan, rows: Array, known: Preparation) -> Preparation:
        return Preparation()

    def inputs(self, plan: Plan, preparation: Preparation) -> list[Array]:
        names = list(plan.inputs)
        if len(names) == 1 and names[0] not in self._arrays:
            names = [n for n, array in self._others().items() if array.shape[:1] == (self.count,)]
        if len(names) != len(plan.inputs) or not set(names) <= self._arrays.keys():
            problem = f"the inputs are {shown(list(plan.inputs))}, not {shown(list(self._arrays))}"
            raise self.fault(problem, "name each array after its input, or --ignore the others")
        for name in names:
            if (shape := self._arrays[name].shape)[:1] != (self.count,):
                problem = f"{name} is {format_shape(shape)}, for {counted(self.count, 'example')}"
                raise self.fault(problem, "the first axis of every array counts the examples")
        return [
            converted(self._arrays[name], port.dtype, f"{self.path}: {name}")
            for name, port in zip(names, plan.inputs.values(), strict=True)
        ]

    def _others(self) -> dict[str, Array]:
        return {name: array for name, array in self._arrays.items() if name != self.target_name}


class Rows(Source):
    """A table. Every column but the target and the ignored ones is a feature."""

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path)
        named = [reading.target] if reading.target else []
        table = tables.read_table(
            path, [*named, *reading.ignored], reading.decimal, reading.has_header
        )
        if reading.needs_target and not named:
            problem = f"which of {shown(table.header)} is to be predicted?"
            raise self.fault(problem, "name the column with --target")
        target = [table.find(name) for name in named]
        left_out = {*target, *map(table.find, reading.ignored)}
        self._features = []
        for at, name in enumerate(table.header):
            if name and at not in left_out:
                self._features.append(table.find(name))  # Refuses a name that is used twice.
            elif not name and any(row.cells[at] for row in table.rows):
                self.notes.append(f"column {at + 1} of {path} has no name, so it is left out")
        if not self._features:
            raise self.fault("there is no column to learn from, besides the target")
        self._table = table.complete(self._features + target) if reading.drops_incomplete else table
        self.count = len(self._table.rows)
        if dropped := len(table.rows) - self.count:
            self.notes.append(f"left out {counted(dropped, 'incomplete row')} of {path}")
        if reading.needs_target:
            self.target_name, self.target = table.header[target[0]], self._table.values(target[0])

    def input_row(self) -> tuple[str, Sequence[int]]:
        return "float32", [_width(self._columns(np.arange(self.count)))]

    def fit(self, plan: Plan, rows: Array, known: Preparation) -> Preparation:
        names = {tables.folded(self._table.header[at]) for at in self._features}
        is_known = names == {tables.folded(column.name) for column in known.columns}
        columns = known.columns if is_known else self._columns(rows)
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
        return Preparation(columns, fixed if fixed == shape else (width,))

    def inputs(self, plan: Plan, preparation: Preparation) -> list[Array]:
        return [preparation.features(self._table)]

    def contents(self, inputs: list[Array]) -> list[Array]:
        # The inputs' scale depends on which rows are held out.
        return super().contents([self._table.values(at) for at in self._features])

    def place(self, row: int) -> str:
        return f"{self.path}, line {self._table.rows[row].line}"

    def _columns(self, rows: Array) -> tuple[Column, ...]:
        return tuple(fit_column(self._table, at, rows) for at in self._features)


def _width(columns: Sequence[Column]) -> int:
    return sum(column.width for column in columns)


class Pictures(Source):
    """A folder with a folder of images for each class."""

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path)
        if reading.target:
            raise self.fault("a folder's classes are its folders", "leave out --target")
        if reading.ignored:
            raise self.fault("a folder has no columns or arrays", "leave out --ignore")
        self._pillow = import_extra("PIL.Image", "images", "training on images")
        kinds = self._pillow.registered_extensions()
        readable = {suffix for suffix, kind in kinds.items() if kind in self._pillow.OPEN}
        found = sorted(
            (tuple(unicodedata.normalize("NFC", part) for part in parts), file)
            for file in _visible_files(path)
            if (parts := file.relative_to(path).parts)
        )
        kept = [(p, file) for p, file in found if p[1:] and file.suffix.lower() in readable]
        if not kept:
            problem = "there are no images in folders inside it"
            raise self.fault(
                problem, f"keep each class in a folder, as in {path / 'cat' / '1.png'}"
            )
        self._files = [file for _, file in kept]
        if others := sorted({file for _, file in found} - set(self._files)):
            what = f"{counted(len(others), 'file')}, such as {others[0]}"
            self.notes.append(f"left out {what}: not an image in a class's folder")
        self.count = len(kept)
        self.target_name = "class"
        self.target = np.array([parts[0] for parts, _ in kept]) if reading.needs_target else None
        self._pixels: Array | None = None

    def input_row(self) -> tuple[str, Sequence[int]]:
        height, width, _ = (first := images.read_pixels(self._files[0], 3, images.Recipe())).shape
        with self._pillow.open(self._files[0]) as file:
            is_grey = self._pillow.getmodebase(file.mode) == "L" and not np.ptp(first, axis=2).any()
        return "float32", [1 if is_grey else 3, height, width]

    def fit(self, plan: Plan, rows: Array, known: Preparation) -> Preparation:
        if not images.takes_images(plan):
            problem = f"the network takes {format_shape(plan.input_shape)}, and not images"
            raise self.fault(problem, "its input must be [B, C, H, W], with 1, 3 or 4 channels")
        _, channels, height, width = plan.input_shape
        recipe = known.image or images.Recipe(keeps_aspect=True)
        if isinstance(height, int) and isinstance(width, int):
            recipe = recipe.fitted((height, width))
        elif recipe.size is None:
            _, (_, first_height, first_width) = self.input_row()
            recipe = recipe.fitted((first_height, first_width))
        pixels = self._read(int(channels), recipe)
        mean, std = (recipe.mean, recipe.std) if known.image else _moments(pixels, rows)
        mean, std = (tuple(np.broadcast_to(m, int(channels)).tolist()) for m in (mean, std))
        return Preparation(image=replace(recipe, mean=mean, std=std))

    def inputs(self, plan: Plan, preparation: Preparation) -> list[Array]:
        assert preparation.image is not None
        return [self._read(len(preparation.image.mean), preparation.image)]

    def place(self, row: int) -> str:
        return str(self._files[row])

    def _read(self, channels: int, recipe: images.Recipe) -> Array:
        if self._pixels is None:
            first = images.read_pixels(self._files[0], channels, recipe)
            self._pixels = np.empty((self.count, *first.shape), np.uint8)
            for row, file in enumerate(self._files):
                self._pixels[row] = images.read_pixels(file, channels, recipe)
        return self._pixels


def _visible_files(folder: Path) -> list[Path]:
    """Links are followed to a class's folder but no further, so that they cannot form a loop."""
    try:
        entries = list(folder.iterdir())
        files = [file for entry in entries for file in (entry, *entry.rglob("*")) if file.is_file()]
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {folder}: {error.strerror}") from None
    hidden = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
    return [f for f in files if not any(p.startswith(hidden) for p in f.relative_to(folder).parts)]


def _moments(pixels: Array, rows: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and deviation on a scale of 0..1, from sums that are exact."""
    sums = np.zeros((2, pixels.shape[-1]), np.int64)
    for row in rows:
        values = pixels[row].reshape(-1, pixels.shape[-1]).astype(np.int64)
        sums += values.sum(0), (values * values).sum(0)
    mean, square = sums / (len(rows) * math.prod(pixels.shape[1:3]))
    std = np.sqrt(np.maximum(square - mean * mean, 0))
    return tuple((mean / 255).tolist()), tuple(np.where(std > 0, std / 255, 1.0).tolist())
