"""Chooses each next token from its logits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.dims import MAX_SIZE
from shapewright.ir.arrays import Array

_BLOCK = 256  # Drawing a block and then a token in it spares a running sum over the vocabulary.
_EXTREME = 1e30  # Temperatures beyond it, either way, are no different and leave float32.

LogitsHook = Callable[[Sequence[Sequence[int]], Array], Any]
"""Takes each sequence's ids so far and the logits `[B, V]`, and gives the logits to choose from."""


class Sampler:
    """Takes the likeliest token, or draws one if any option of a draw is given.

    The options apply in transformers' order: the penalty, suppression, the hook, and then
    `temperature`, `top_k`, `top_p` and `min_p`. Ties go to the lowest id.
    """

    def __init__(
        self,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        *,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        suppress_tokens: int | Iterable[int] | None = None,
        process_logits: LogitsHook | None = None,
    ) -> None:
        if temperature is not None:
            temperature = checked_number("temperature", temperature, float, least=0)
        if top_k is not None:
            top_k = checked_number("top_k", top_k, int, least=1)
        if top_p is not None:
            top_p = checked_number("top_p", top_p, float, above=0, most=1)
        if seed is not None:
            seed = checked_number("seed", seed, int, least=0)
        if min_p is not None:
            min_p = checked_number("min_p", min_p, float, least=0, most=1)
        if repetition_penalty is not None:
            repetition_penalty = checked_number(
                "repetition_penalty", repetition_penalty, float, above=0
            )
        if not (process_logits is None or callable(process_logits)):
            message = f"process_logits must be a function, not {process_logits!r:.60}"
            raise ShapewrightError("E_ARGUMENT", message)
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None and min_p is None else 1
        self._min_p, self._penalty, self._hook = min_p, repetition_penalty or 1, process_logits
        self._suppressed = token_ids("suppress_tokens", suppress_tokens)
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p or 1
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: Array, so_far: Sequence[Sequence[int]] = ()) -> Array:
        """A token for each row of `logits`, whose sequences hold the ids `so_far`."""
        if self._penalty != 1 or self._suppressed.size or self._hook:
            logits = self._adjusted(logits.copy(), so_far)
        best: Array = logits.argmax(1)
        if not all(math.isfinite(logits.item(*place)) for place in enumerate(best.tolist())):
            source = "process_logits" if self._hook else "the network"
            raise ShapewrightError("E_RUNTIME", f"{source} gave logits that are not finite")
        if self._temperature:
            best[:] = [self._draw(row) for row in logits]
        return best

    def _adjusted(self, logits: Array, so_far: Sequence[Sequence[int]]) -> Array:
        count = logits.shape[1]
        for row, ids in zip(logits, so_far if self._penalty != 1 else (), strict=False):
            seen = np.array(ids)
            old = row[seen := seen[seen < count]]
            row[seen] = np.where(old < 0, old * self._penalty, old / self._penalty)
        logits[:, self._suppressed[self._suppressed < count]] = -np.inf
        if self._hook is None:
            return logits
        given = self._hook([list(ids) for ids in so_far], logits)
        result = logits if given is None else np.asarray(given)
        if result.shape != logits.shape or result.dtype.kind != "f":
            raise ShapewrightError(
                "E_RUNTIME",
                f"process_logits must give floats of shape {list(logits.shape)}, "
                f"not {result.dtype.name} of shape {list(result.shape)}",
            )
        return result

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
        kept = _nucleus(logits, weights, self._top_p) if self._top_p < 1 else None
        if self._min_p:
            weights *= weights >= self._min_p  # The likeliest token's weight is 1.
        if kept is not None:
            return int(kept[self._pick(weights[kept])])
        starts = np.arange(0, len(weights), _BLOCK)
        start = int(starts[self._pick(np.add.reduceat(weights, starts))])
        return start + self._pick(weights[start : start + _BLOCK])

    def _pick(self, weights: Array) -> int:
        totals = weights.cumsum(dtype=np.float64)
        return int(totals[:-1].searchsorted(self._random.random() * totals[-1], "right"))


def token_ids(name: str, given: Any) -> Array:
    """An option that is no id, one, or several."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    tokens = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    ids = [checked_number(f"each of {name}", x, int, least=0, most=MAX_SIZE) for x in tokens]
    return np.array(ids, np.int64)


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
