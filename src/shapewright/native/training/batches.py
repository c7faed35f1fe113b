"""Callers' batches, checked before anything changes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shapewright import dims
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import Size
from shapewright.ir.arrays import Array
from shapewright.module import Signature
from shapewright.native.arrays import as_input
from shapewright.native.dispatch import Values
from shapewright.native.training.losses import Loss

_REMEMBERED_SHAPES = 1024


class Batch(NamedTuple):
    arrays: list[Array]
    """The inputs, and then the target."""
    values: Values
    output_shape: tuple[int, ...]


class BatchReader:
    """`sample_sizes` are the counts of values that batch statistics will be taken over."""

    def __init__(
        self, signature: Signature, loss: Loss, output: str, sample_sizes: Sequence[Size] = ()
    ) -> None:
        self._loss = loss
        self._dtypes = {name: port.dtype for name, port in signature.inputs.items()}
        sizes = functools.partial(_sizes, signature, output, sample_sizes)
        self._sizes = functools.lru_cache(_REMEMBERED_SHAPES)(sizes)

    def read(self, x: Any, target: Any) -> Batch:
        inputs = zip(self._in_order(x), self._dtypes.items(), strict=True)
        arrays = [as_input(given, dtype, name) for given, (name, dtype) in inputs]
        values, output_shape = self._sizes(*[array.shape for array in arrays])
        return Batch([*arrays, self._loss.checked(target, output_shape)], values, output_shape)

    def _in_order(self, x: Any) -> Sequence[Any]:
        names = self._dtypes.keys()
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
    signature: Signature, output: str, sample_sizes: Sequence[Size], *shapes: tuple[int, ...]
) -> tuple[Values, tuple[int, ...]]:
    values = signature.match(dict(zip(signature.inputs, shapes, strict=True)))
    if not all(values.values()):
        raise ShapewrightError("E_RUNTIME", "an empty batch has no mean loss")
    if any(dims.evaluate(size, values) == 1 for size in sample_sizes):
        raise ShapewrightError(
            "E_RUNTIME",
            "batch normalisation needs more than one value per channel in training",
            fix="use a batch of at least 2, or leave out a last batch of 1",
        )
    shape = tuple(dims.typical(dims.evaluate(n, values)) for n in signature.outputs[output].sizes)
    return values, shape
