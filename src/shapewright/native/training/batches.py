"""Callers' batches, checked before anything changes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapewright import dims
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.ir.arrays import Array, storable
from shapewright.ir.tensor.staging import is_array
from shapewright.native.arrays import as_input, with_defaults
from shapewright.native.dispatch import Values
from shapewright.native.training.losses import Loss
from shapewright.native.training.objective import Form, Task
from shapewright.native.trees import read_tree

_REMEMBERED_SHAPES = 1024


class Batch(NamedTuple):
    arrays: list[Array]
    """The inputs, and then the targets."""
    values: Values
    """Of the symbols that `form` leaves free."""
    form: Form | None = None


class BatchReader:
    def __init__(self, task: Task, *, is_training: bool) -> None:
        self._loss, self._signature = task.loss, task.module.signature
        self._dtypes = {name: port.dtype for name, port in task.module.signature.inputs.items()}
        sizes = functools.partial(_sizes, task, is_training)
        self._sizes = functools.lru_cache(_REMEMBERED_SHAPES)(sizes)

    def read(self, x: Any, target: Any) -> Batch:
        inputs = zip(self._in_order(x), self._dtypes.items(), strict=True)
        arrays = [as_input(given, dtype, name) for given, (name, dtype) in inputs]
        values, output_shape = self._sizes(*[array.shape for array in arrays])
        if isinstance(self._loss, Loss):
            return Batch([*arrays, self._loss.checked(target, output_shape)], values)
        targets, kind = read_tree(_with_lists_as_arrays(target), "target")
        return Batch(arrays + targets, {}, Form(tuple(values.items()), kind))

    def _with_defaults(self, x: Any) -> Any:
        if isinstance(x, Mapping):
            return with_defaults(self._signature, (), x)
        lists_inputs = isinstance(x, list) and all(each is None or is_array(each) for each in x)
        given = x if isinstance(x, tuple) or lists_inputs else [x]
        return x if len(given) > len(self._dtypes) else with_defaults(self._signature, given, {})

    def _in_order(self, x: Any) -> Sequence[Any]:
        names = self._dtypes.keys()
        if self._signature.defaults:
            x = self._with_defaults(x)
        if isinstance(x, Mapping):
            if x.keys() == names:
                return [x[name] for name in names]
            given = listed([str(name) for name in x]) or "an empty dict"
        elif isinstance(x, tuple) or (isinstance(x, list) and len(names) > 1):
            if len(x) == len(names):
                return x
            given = f"{len(x)} arrays"
        elif len(names) == 1:
            return [x]
        else:
            given = "one array"
        raise ShapewrightError(
            "E_BINDING",
            f"this network takes {listed(list(names))}, not {given}",
            fix="pass several inputs as a dict by name, or as a tuple in order",
        )


def _sizes(
    task: Task, is_training: bool, *shapes: tuple[int, ...]
) -> tuple[Values, tuple[int, ...]]:
    signature = task.module.signature
    values = signature.match(dict(zip(signature.inputs, shapes, strict=True)))
    if not all(values.values()):
        raise ShapewrightError("E_RUNTIME", "an empty batch has no mean loss")
    if is_training:
        task.training.require_samples(values)
    sizes = signature.outputs[task.outputs[0]].sizes
    return values, tuple(dims.typical(dims.evaluate(size, values)) for size in sizes)


def _with_lists_as_arrays(target: Any) -> Any:
    """As for the named losses, a list of numbers is one array."""
    if isinstance(target, Mapping):
        return {name: _with_lists_as_arrays(each) for name, each in target.items()}
    if type(target) is tuple:
        return tuple(map(_with_lists_as_arrays, target))
    if isinstance(target, list) and all(np.isscalar(t) or isinstance(t, list) for t in target):
        return storable(target, "target")[0]
    return target
