"""Chooses each next token from its logits."""

from __future__ import annotations

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.ir.arrays import Array

_BLOCK = 256  # Drawing a block and then a token in it spares a running sum over the vocabulary.
_EXTREME = 1e30  # Temperatures beyond it, either way, are no different and leave float32.


class Sampler:
    """Takes the likeliest token, or draws one if `temperature`, `top_k` or `top_p` is given.

    Of tokens with equal logits, the lowest id ranks first.
    """

    def __init__(
        self,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> None:
        if temperature is not None:
            temperature = checked_number("temperature", temperature, float, least=0)
        if top_k is not None:
            top_k = checked_number("top_k", top_k, int, least=1)
        if top_p is not None:
            top_p = checked_number("top_p", top_p, float, above=0, most=1)
        if seed is not None:
            seed = checked_number("seed", seed, int, least=0)
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p or 1
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: Array) -> Array:
        """A token for each row of `logits`."""
        best: Array = logits.argmax(1)
        if not np.isfinite(logits[np.arange(len(best)), best]).all():
            raise ShapewrightError("E_RUNTIME", "the network gave logits that are not finite")
        if self._temperature:
            best[:] = [self._draw(row) for row in logits]
        return best

    def _draw(self, logits: Array) -> int:
        if self._top_k is None or self._top_k >= len(logits):
            return self._draw_among(logits)
        tokens = _top(logits, self._top_k)
        return int(tokens[self._draw_among(logits[tokens])])

    def _draw_among(self, logits: Array) -> int:
        # In place, since fresh arrays of a vocabulary's size cost more than the arithmetic.
        weights = np.subtract(logits, logits.max(), dtype=np.float32)
        with np.errstate(over="ignore"):
            weights /= min(max(self._temperature, 1 / _EXTREME), _EXTREME)
        np.exp(weights, out=weights)
        if self._top_p < 1:
            kept = _nucleus(logits, weights, self._top_p)
            return int(kept[self._pick(weights[kept])])
        starts = np.arange(0, len(weights), _BLOCK)
        start = int(starts[self._pick(np.add.reduceat(weights, starts))])
        return start + self._pick(weights[start : start + _BLOCK])

    def _pick(self, weights: Array) -> int:
        totals = weights.cumsum(dtype=np.float64)
        return int(totals[:-1].searchsorted(self._random.random() * totals[-1], "right"))


def _top(logits: Array, count: int) -> Array:
    """The places of that many of the greatest logits, in rising order of place."""
    least = np.partition(logits, -count)[-count]
    (places,) = (logits >= least).nonzero()
    (tied,) = (logits[places] == least).nonzero()
    return np.delete(places, tied[count - len(places) + len(tied) :])


def _nucleus(logits: Array, weights: Array, fraction: float) -> Array:
    """The places of the fewest weights that reach that fraction of the total."""
    total = float(weights.sum())
    # Sorting a whole vocabulary is slow. Lesser weights together fall short of what is left out.
    (places,) = (weights >= min((1 - fraction) * total / len(weights), weights.max())).nonzero()
    places = places[np.argsort(-logits[places], kind="stable")]  # Weights may round to a tie.
    return places[: weights[places].cumsum(dtype=np.float64).searchsorted(fraction * total) + 1]
