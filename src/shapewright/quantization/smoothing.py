"""Evens out a language model's input channels, by moving part of their size into the weights.

A few channels are far larger than the rest, for any text. They coarsen their block of activations,
and magnify the rounding of their weights. Dividing such a channel by a factor and multiplying its
weights by the same helps with both, as in SmoothQuant and AWQ.
"""

from __future__ import annotations

import copy
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from shapewright import dims
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.nodes import Node
from shapewright.module.signature import Signature
from shapewright.quantization.calibration import Observed
from shapewright.quantization.layers import Layer

_RANDOM_TOKENS = 256
# The powers of a channel's mean square, in the inputs and in the weights, that make its factor.
_OF_INPUTS, _OF_WEIGHTS = 0.15, -0.25
# A channel that the samples left idle may wake, so none counts as less than this of the median.
_LEAST = 1 / 16
# A sequence's first position has values a thousand times the rest's, which say nothing of those.
_LARGEST_ROWS = 1 / 64


def random_text(signature: Signature) -> list[dict[str, Array]] | None:
    """Calibration for a model that takes only tokens. Any will show its large channels."""
    name = signature.token_input
    if name is None or signature.inputs.keys() - signature.defaults.keys() != {name}:
        return None
    shape = []
    for size, wanted in zip(signature.inputs[name].sizes, (1, _RANDOM_TOKENS), strict=True):
        symbol = dims.as_symbol(size)
        if not (symbol or isinstance(size, int)):
            return None
        allowed = signature.ranges[symbol.name] if symbol else [dims.typical(size)]
        shape.append(allowed[min(bisect_left(allowed, wanted), len(allowed) - 1)])
    vocabulary = dims.typical(next(iter(signature.outputs.values())).sizes[-1])
    ids = np.random.default_rng(0).integers(0, vocabulary, shape)
    return [{name: ids.astype(NUMPY_DTYPES[signature.inputs[name].dtype])}]


def channel_factors(
    layers: Sequence[Layer], state: Mapping[str, Array], seen: Mapping[Layer, Observed | None]
) -> dict[Node, Array]:
    """By input. The layers that share one have the same factors, and so share its codes."""
    sharing: dict[Node, list[Layer]] = defaultdict(list)
    for layer in layers:
        if layer.kind == "linear":
            sharing[layer.x].append(layer)
    factors = {}
    for x, users in sharing.items():
        if observed := seen[users[0]]:
            matrices = (each.weight_values(state) for each in users)
            weights = np.sum([np.einsum("rc,rc->c", each, each) for each in matrices], 0)
            with np.errstate(all="ignore"):
                found = _relative(_usual_squares(observed)) ** _OF_INPUTS
                found *= _relative(weights) ** _OF_WEIGHTS
            if np.isfinite(found).all() and found.all():
                factors[x] = found.astype(np.float32)
    return factors


def smoothed(seen: Observed, factors: Array) -> Observed:
    """What the layer would have seen of its divided input."""
    divided = copy.copy(seen)
    divided.sample, divided.sums = seen.sample / factors, seen.sums / factors
    divided.squares = _usual_squares(divided) * seen.rows
    return divided


def _usual_squares(seen: Observed) -> Array:
    squares = np.square(seen.sample, dtype=np.float64)
    count = len(squares) - int(len(squares) * _LARGEST_ROWS)
    usual: Array = squares[np.argsort(squares.sum(1))[:count]].mean(0)
    return usual


def _relative(squares: Array) -> Array:
    relative: Array = np.maximum(squares / np.median(squares), _LEAST)
    return relative
