"""The ways to quantise a layer: each one's weight, and the error that it would make."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from shapewright.ir.arrays import Array
from shapewright.quantization import rounding
from shapewright.quantization.activations import ROW_STEPS, SIGNED_STEPS, UNSIGNED_STEPS
from shapewright.quantization.calibration import Observed
from shapewright.quantization.integers import taps_fill_words
from shapewright.quantization.layers import Layer
from shapewright.quantization.rounding import BLOCK
from shapewright.quantization.weights import QuantizedWeight
from shapewright.runtime.dot_products import WORD_BYTES

Scaling = Literal["row", "block", "sample", "calibration", "none"]

_MEASURED_CHANNELS = 256


class Scheme(NamedTuple):
    bits: int
    in_blocks: bool
    activations: Scaling
    """What has a scale of its own. An embedding has no activations."""

    def __str__(self) -> str:
        weights = f"{self.bits}-bit " + (f"blocks of {BLOCK}" if self.in_blocks else "channels")
        is_dynamic = self.activations != "calibration"
        inputs = f"by {self.activations}" if is_dynamic else "calibrated"
        return weights if self.activations == "none" else f"{weights}, inputs {inputs}"


def rounded(layer: Layer, values: Array, scheme: Scheme, seen: Observed | None) -> QuantizedWeight:
    """The layer's weight, with zeros for the channels that would fill a last word or block."""
    unit = BLOCK if scheme.in_blocks else 1 if _taps_fill_words(layer) else WORD_BYTES
    spare = -layer.shape[1] % unit
    if spare:
        values = np.pad(values, [(0, spare * (axis == 1)) for axis in range(values.ndim)])
    matrix = values.reshape(len(values), -1)
    if not scheme.in_blocks:
        return rounding.per_channel(matrix, scheme.bits)
    importance = np.pad(seen.mean_square, (0, spare)) if seen else None
    return rounding.in_blocks(matrix, scheme.bits, importance)


def _taps_fill_words(layer: Layer) -> bool:
    is_conv = layer.kind == "conv"
    return is_conv and taps_fill_words(layer.shape[-1], layer.node.attrs["dilation"][-1])


def restored(layer: Layer, weight: QuantizedWeight, rows: slice = slice(None)) -> Array:
    """Rows of the weight as they now are, in the layer's own shape."""
    values = weight.values(rows)
    return values.reshape(len(values), -1, *layer.shape[2:])[:, : layer.shape[1]]


def error_of(
    layer: Layer, values: Array, weight: QuantizedWeight, scheme: Scheme, seen: Observed | None
) -> float:
    """The length of the result's error over the result's; without samples, that of the weight."""
    rows = slice(None, None, math.ceil(len(values) / _MEASURED_CHANNELS))
    exact, close = values[rows].astype(np.float64), restored(layer, weight, rows).astype(np.float64)
    if seen and seen.channels == layer.shape[1]:
        exact = _applied(seen.sample, exact)
        close = _applied(_rounded_inputs(seen, scheme), close)
    return float(np.linalg.norm(close - exact) / (np.linalg.norm(exact) or 1))


def _applied(sample: Array, weight: Array) -> Array:
    """Each tap of a convolution is given another of the sampled rows."""
    taps = weight.reshape(*weight.shape[:2], -1)
    return np.sum([np.roll(sample, n, 0) @ taps[..., n].T for n in range(taps.shape[2])], 0)  # type: ignore[no-any-return]


def _rounded_inputs(seen: Observed, scheme: Scheme) -> Array:
    x = seen.sample.astype(np.float64)
    if scheme.activations == "calibration":
        step, zero = seen.best_grid()
        return np.rint(x / step).clip(-zero, UNSIGNED_STEPS - zero) * step  # type: ignore[no-any-return]
    if scheme.activations == "row":
        steps = (
            x.max(1, keepdims=True).clip(0) - x.min(1, keepdims=True).clip(None, 0)
        ) / ROW_STEPS
    else:
        largest = np.maximum.reduceat(np.abs(x), range(0, x.shape[1], BLOCK), 1)
        steps = largest.repeat(BLOCK, 1)[:, : x.shape[1]] / SIGNED_STEPS
    return np.rint(x / np.where(steps, steps, 1)) * steps  # type: ignore[no-any-return]
