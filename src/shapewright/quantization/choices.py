"""Decides how each layer is quantised, or why it stays in float."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from shapewright import dims
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import Node
from shapewright.quantization.calibration import Observed
from shapewright.quantization.integers import has_narrow_groups
from shapewright.quantization.layers import Layer
from shapewright.quantization.schemes import Scheme, error_of, rounded
from shapewright.quantization.smoothing import smoothed
from shapewright.quantization.weights import NIBBLE_BITS, StoredWeight
from shapewright.runtime import Target
from shapewright.runtime.dot_products import WORD_BYTES

# Costs are in vector multiply-adds, as in the compiler.
_ROUNDING, _FINDING_SCALES, _SCALING = 6, 14, 4  # for a vector of inputs, and of results
_WINOGRAD_GAIN = 2.2
_WINOGRAD_CHANNELS = 32
_WINOGRAD_POSITIONS = 256  # With fewer, it waits for weights of 16 times the bytes.
_MUCH_QUICKER = 0.9

_HEAD_BITS = 6  # They lose a small part of what the other layers do in four.
_LEAST_WEIGHTS = 2048
_LEAST_TABLE = 2**16
_MOST_TERMS = 2**16  # A longer sum of codes could overflow int32.


class Quantized(NamedTuple):
    scheme: Scheme
    weight: StoredWeight
    seen: Observed | None = None
    factors: Array | None = None
    """The weight's columns have been multiplied by these."""


class Choice(NamedTuple):
    quantized: Quantized | None
    error: float | None = None
    reason: str = ""
    """Why the layer is in float, or has more bits or scales than others."""


@dataclass(frozen=True)
class Policy:
    bits: int
    target: Target
    prefers_blocks: bool
    """A language model's activations have outliers, which would swamp the rest of their row."""
    has_winograd: bool
    max_error: float
    keep: Sequence[str]
    sizes: Mapping[str, dims.Size]
    """What each symbol stands for, with its typical value."""

    def choose(
        self,
        users: Sequence[Layer],
        is_head: bool,
        state: Mapping[str, Array],
        seen: Mapping[Layer, Observed | None],
        smoothing: Mapping[Node, Array],
    ) -> dict[Layer, Choice]:
        """For all the layers that share one weight. They share its codes too."""
        layer = min(users, key=lambda each: each.kind == "embedding")
        reasons = (self._objection(each, seen[each]) for each in users)
        if reason := next(filter(None, reasons), None):
            return dict.fromkeys(users, Choice(None, reason=reason))
        values = layer.weight_values(state)
        if not np.isfinite(values).all():
            return dict.fromkeys(users, Choice(None, reason="it has a NaN or an infinity"))
        observed = seen[layer]
        factors = smoothing.get(layer.x) if layer.kind == "linear" else None
        if observed and factors is not None:
            values, observed = values * factors, smoothed(observed, factors)
        schemes, error = self._schemes(layer, observed), None
        if schemes[0].bits != self.bits == NIBBLE_BITS:
            reason = "convolutions have no 4-bit form"
        elif is_head and schemes[0].bits == NIBBLE_BITS:
            schemes[0] = schemes[0]._replace(bits=_HEAD_BITS)
            reason = "it gives the output, where 4 bits lose most"
        for scheme in schemes:
            weight = rounded(layer, values, scheme, observed)
            error = error_of(layer, values, weight, scheme, observed)
            if error <= self.max_error:
                return {
                    each: Choice(
                        Quantized(_for(each, scheme), weight, seen[each], factors),
                        error,
                        reason or "",
                    )
                    for each in users
                }
            reason = f"{scheme} would lose {error:.3f}"
        return dict.fromkeys(users, Choice(None, error, reason or ""))

    @property
    def _slots(self) -> float:
        return min(each.slots for each in self.target.dot_products)

    @property
    def _channel_bits(self) -> int:
        """Seven bits cannot saturate an instruction that adds pairs in sixteen."""
        quickest = min(self.target.dot_products, key=lambda each: each.slots)
        return 7 if quickest.saturates else 8

    def _schemes(self, layer: Layer, seen: Observed | None) -> list[Scheme]:
        """From the quickest to the most accurate."""
        if layer.kind == "conv":
            return [Scheme(self._channel_bits, False, "calibration" if seen else "sample")]
        in_blocks = Scheme(8, True, "block")
        if self.bits == NIBBLE_BITS:
            return [Scheme(NIBBLE_BITS, True, "block"), in_blocks]
        if self.prefers_blocks or layer.kind == "embedding" or layer.depth > _MOST_TERMS:
            return [in_blocks]
        return [Scheme(self._channel_bits, False, "row"), in_blocks]

    def _objection(self, layer: Layer, seen: Observed | None) -> str | None:
        if any(fnmatchcase(layer.name, pattern) for pattern in self.keep):
            return "it was to be kept"
        if math.prod(layer.shape) < (_LEAST_TABLE if layer.kind == "embedding" else _LEAST_WEIGHTS):
            return "it is too small to gain"
        if layer.kind == "conv":
            return self._conv_objection(layer, seen)
        is_slower = layer.kind == "linear" and not self._is_quicker(layer, _FINDING_SCALES)
        return "float is faster: it has too few channels" if is_slower else None

    def _conv_objection(self, layer: Layer, seen: Observed | None) -> str | None:
        options, (outputs, inputs, *kernel) = layer.node.attrs, layer.shape
        if has_narrow_groups(outputs, inputs, options["groups"]):
            return "float is faster: it is " + ("depthwise" if inputs == 1 else "in narrow groups")
        if len(kernel) == 1 and not seen:
            return "it needs calibration: one scale for a sequence would mix its positions"
        if layer.depth > _MOST_TERMS:
            return "its sums could overflow"
        finding = 0 if seen else _FINDING_SCALES
        if not self._is_quicker(layer, finding):
            return "float is faster: it has too few channels"
        slides = {*options["stride"]} == {1} and min(kernel) > 1 and inputs >= _WINOGRAD_CHANNELS
        positions = (
            dims.typical(dims.evaluate(dims.product(layer.node.shape), self.sizes)) / outputs
        )
        uses_winograd = self.has_winograd and slides and positions >= _WINOGRAD_POSITIONS
        if uses_winograd and not self._is_quicker(layer, finding, _WINOGRAD_GAIN):
            return "float is faster: it uses Winograd's method"
        return None

    def _is_quicker(self, layer: Layer, finding: int, float_gain: float = 1) -> bool:
        """The work for one position, with that of turning its inputs into bytes."""
        outputs, inputs, *kernel = layer.shape
        words = math.ceil(inputs / WORD_BYTES) * math.prod(kernel)
        read = inputs * math.prod(layer.node.attrs.get("stride", ()))
        cost = outputs * (words * self._slots + _SCALING) + read * (_ROUNDING + finding)
        return bool(cost < _MUCH_QUICKER * outputs * layer.depth / float_gain)


def _for(layer: Layer, scheme: Scheme) -> Scheme:
    return scheme._replace(activations="none") if layer.kind == "embedding" else scheme
