"""Runs the float network on samples, and keeps what each layer's input was like."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import Node
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor
from shapewright.module import Module
from shapewright.native import Model
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.quantization.activations import UNSIGNED_STEPS
from shapewright.quantization.layers import Layer

_SAMPLED_ROWS = 256
# A magnitude's bin is its exponent and the top five bits of its fraction.
_BIN_SHIFT = 18
_BINS = 0x7F800000 >> _BIN_SHIFT


class Grid(NamedTuple):
    """The values `step * (code - zero)`, for each unsigned byte."""

    step: float
    zero: int


@dataclass
class Observed:
    """One tensor, as rows of channels."""

    channels: int
    rows: int = 0
    least: float = 0
    greatest: float = 0
    sums: Array = field(init=False)
    squares: Array = field(init=False)
    sample: Array = field(init=False)
    """Rows, each of which was as likely as any other to be kept."""

    def __post_init__(self) -> None:
        self.sums, self.squares = np.zeros((2, self.channels))
        self.sample = np.empty((0, self.channels), np.float32)
        self._lots, self._random = np.empty(0), np.random.default_rng(0)
        self._histogram = np.zeros(_BINS, np.int64)

    @property
    def mean(self) -> Array:
        return self.sums / self.rows

    @property
    def mean_square(self) -> Array:
        return self.squares / self.rows

    @property
    def is_blank(self) -> bool:
        """Zeros say nothing of a tensor's range. A recurrent state may start as such."""
        return not self._histogram[1:].any()

    def add(self, rows: Array) -> None:
        self.rows += len(rows)
        self.least = min(self.least, float(rows.min()))
        self.greatest = max(self.greatest, float(rows.max()))
        self.sums += rows.sum(0, np.float64)
        self.squares += np.einsum("rc,rc->c", rows, rows, dtype=np.float64)
        bins = np.abs(rows).view(np.int32).ravel() >> _BIN_SHIFT
        self._histogram += np.bincount(bins, minlength=_BINS)
        lots = self._random.random(len(rows))
        drawn = np.argsort(lots)[:_SAMPLED_ROWS]
        lots, sample = np.append(self._lots, lots[drawn]), np.vstack([self.sample, rows[drawn]])
        kept = np.argsort(lots)[:_SAMPLED_ROWS]
        self._lots, self.sample = lots[kept], sample[kept]

    def best_grid(self) -> Grid:
        """The one at which rounding and clipping together have the least squared error."""
        (bins,) = self._histogram[1:].nonzero()
        counts = self._histogram[bins + 1]
        tops = ((bins + 2) << _BIN_SHIFT).astype(np.int32).view(np.float32).astype(np.float64)
        limits = tops[tops >= tops[-1] / 64, None]
        below = np.minimum(limits, -self.least)
        steps = np.maximum((below + np.minimum(limits, self.greatest)) / UNSIGNED_STEPS, 2.0**-100)
        errors = np.where(tops > limits, (tops - limits) ** 2, np.minimum(tops**2, steps**2 / 12))
        best = np.argmin(errors @ counts)
        return Grid(float(steps[best, 0]), round(below[best, 0] / steps[best, 0]))


def observe(
    module: Module,
    state: Mapping[str, Array],
    settings: Settings,
    varying: Varying,
    layers: Sequence[Layer],
    calibration: Iterable[Any],
) -> dict[tuple[Node, int], Observed]:
    """By each layer's input and its axis of channels. What lies inside a scan is not seen."""
    watched = {
        (layer.x, layer.channel_axis): layer
        for layer in layers
        if layer.kind != "embedding" and not layer.x.free
    }
    if not watched:
        return {}
    outputs = {
        str(number): Tensor(x).moveaxis(axis, -1).node for number, (x, axis) in enumerate(watched)
    }
    derived = module.derived(Program(module.program.inputs, outputs))
    signature = replace(module.signature, outputs=derived.signature.outputs)
    probe = Model(replace(derived, signature=signature), state, settings, varying)
    observed: dict[tuple[Node, int], Observed] = {}
    for number, feeds in enumerate(calibration):
        try:
            results = probe(*feeds) if isinstance(feeds, tuple) else probe(feeds)
        except ShapewrightError as error:
            raise error.replace(message=f"calibration[{number}]: {error.message}") from None
        arrays = results.values() if len(watched) > 1 else [results]
        for (key, layer), array in zip(watched.items(), arrays, strict=True):
            if not np.isfinite(array).all():
                message = f"calibration[{number}] gives {layer.name} a NaN or an infinity"
                raise ShapewrightError("E_ARGUMENT", message, fix="leave that sample out")
            if array.size:
                channels = array.shape[-1]
                observed.setdefault(key, Observed(channels)).add(array.reshape(-1, channels))
    if not observed:
        raise ShapewrightError(
            "E_ARGUMENT", "calibration holds no samples", fix="give some, or leave it out"
        )
    return {key: each for key, each in observed.items() if not each.is_blank}
