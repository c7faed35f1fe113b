"""Training data in a `.npz` file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shapewright.data.names import shown
from shapewright.data.npz import open_arrays
from shapewright.data.preparation import Preparation
from shapewright.data.sources.source import Reading, Source, converted
from shapewright.data.streams import Rows, Stream, blocks_of
from shapewright.diagnostics import counted
from shapewright.ir.arrays import Array
from shapewright.plan import Plan, format_shape

TARGET_NAMES = ("y", "target", "targets", "label", "labels")
CLASSES_NAME = "classes"
_UNDECLARED_INPUT = "x"  # What the language calls the input of a definition that declares none.


class Archive(Source):
    """A `.npz` file with an array for each input, the target, and perhaps the classes' names."""

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path)
        arrays = open_arrays(path)
        if not arrays:
            raise self.fault("it holds no arrays", "write it with numpy.savez(path, x=..., y=...)")
        held = shown(list(arrays))
        if strays := [name for name in reading.ignored if name not in arrays]:
            raise self.fault(f"there is no array {strays[0]!r} to ignore, only {held}")
        if CLASSES_NAME in arrays and reading.target != CLASSES_NAME:
            names = arrays.pop(CLASSES_NAME)
            self.class_names = tuple(np.ravel(list(blocks_of(names))).astype(str).tolist())
        if reading.needs_target:
            wanted = [reading.target] if reading.target else TARGET_NAMES
            self.target_name = next((name for name in wanted if name in arrays), "")
            if not self.target_name:
                problem = f"there is no array {wanted[0]!r}, only {held}"
                raise self.fault(problem, "name the target's array with --target")
            self._take_target(arrays[self.target_name])
        self._arrays = {name: arrays[name] for name in arrays if name not in reading.ignored}
        first = arrays.get(self.target_name, next(iter(arrays.values()), None))
        if first is None or first.ndim == 0 or not math.prod(first.shape):
            raise self.fault("there are no examples")
        self.count, self._stated_target = len(first), reading.target

    def input_row(self) -> tuple[str, Sequence[int]]:
        name, *rivals = self._for_lone_input(_UNDECLARED_INPUT)
        if rivals:
            problem = f"the input could be any of {shown([name, *rivals])}"
            raise self.fault(problem, "state the network's inputs, or --ignore the other arrays")
        if (array := self._arrays[name]).ndim < 2:
            problem = f"{name} is {format_shape(array.shape)}, with no axis for features"
            raise self.fault(problem, f"save {name}[:, None]")
        is_ids = array.dtype.kind == "i" and array.dtype.itemsize >= 4
        return "int64" if is_ids else "float32", array.shape[1:]

    def inputs(self, plan: Plan, preparation: Preparation) -> list[Rows]:
        ports = [name for name in plan.inputs if name in self._arrays or name not in plan.defaults]
        names = self._for_lone_input(ports[0]) if len(plan.inputs) == 1 else ports
        if len(names) != len(ports) or not set(names) <= self._arrays.keys():
            problem = f"the inputs are {shown(list(plan.inputs))}, not {shown(list(self._arrays))}"
            raise self.fault(problem, "name each array after its input, or --ignore the others")
        for name in names:
            if (shape := self._arrays[name].shape)[:1] != (self.count,):
                problem = f"{name} is {format_shape(shape)}, for {counted(self.count, 'example')}"
                raise self.fault(problem, "the first axis of every array counts the examples")
        given = {
            port: _converted(self._arrays[name], plan.inputs[port].dtype, f"{self.path}: {name}")
            for name, port in zip(names, ports, strict=True)
        }
        return self._with_defaults(plan, given)

    def _take_target(self, target: Rows) -> None:
        if target.dtype.kind not in "biufUS":
            problem = f"{self.target_name} holds {target.dtype.name}"
            raise self.fault(problem, "a target is real numbers or names")
        if isinstance(target, Stream) and math.prod(target.shape[1:]) > 1:
            self.whole_target = target
            self._target_rows = _telling_rows(target, f"{self.path}: {self.target_name}")
            self.target = target[self._target_rows]
        else:
            self.target = target[np.arange(len(target))] if isinstance(target, Stream) else target

    def _for_lone_input(self, name: str) -> list[str]:
        """The arrays that could feed it. A target that was named does, if there is no other."""
        if name in self._arrays:
            return [name]
        others = [n for n, array in self._arrays.items() if n != self.target_name and array.ndim]
        fitting = [n for n in others if len(self._arrays[n]) == self.count]
        if found := fitting or others or [n for n in self._arrays if n == self._stated_target]:
            return found
        raise self.fault(f"there is no array for the input {name!r}", "save one under that name")


def _converted(array: Rows, dtype: str, what: str) -> Rows:
    if isinstance(array, Stream):
        return Stream.of(len(array), lambda rows: converted(array[rows], dtype, what, rows))
    return converted(array, dtype, what)


def _telling_rows(target: Stream, what: str) -> Array:
    """Rows with the least and the greatest value, and any that is not binary or not one-hot."""
    extremes: dict[int, tuple[float, int]] = {}
    for rows, block in target.blocks():
        flat = converted(block, "float32", what, rows).reshape(len(rows), -1)
        is_graded = ((flat != 0) & (flat != 1)).any(1)
        for kind, score in enumerate((-flat.min(1), flat.max(1), is_graded, flat.sum(1) != 1)):
            best = float(score.max()), int(rows[score.argmax()])
            extremes[kind] = max(best, extremes.get(kind, best))
    return np.unique([row for _, row in extremes.values()])
