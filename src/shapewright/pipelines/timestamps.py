"""Whisper's timestamps: which may come next, and how they cut a window's tokens into segments.

A segment is a timestamp, words and a timestamp. Each counts the encoder's positions.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shapewright.ir.arrays import Array


class Cut(NamedTuple):
    start: int
    end: int
    tokens: Sequence[int]


class Timestamps(NamedTuple):
    """The ids from `first` on are times. Those below `end_of_text` are words."""

    first: int
    end_of_text: int
    latest_start: int | None

    def restrict(self, said: Sequence[int], logits: Array) -> None:
        """Rule out, in `logits` `[V]`, what cannot follow the tokens of this window so far."""
        first, times = self.first, logits[self.first :]
        logits[first - 1] = -np.inf  # It asks for no timestamps.
        if not said:
            logits[:first] = -np.inf
            if self.latest_start is not None:
                times[self.latest_start + 1 :] = -np.inf
            return
        if said[-1] >= first and (len(said) == 1 or said[-2] >= first):
            times[:] = -np.inf
            return
        has_closed = said[-1] >= first
        if has_closed:
            logits[: self.end_of_text] = -np.inf
        # The next segment may start as one ends, but none is empty.
        latest = next(token for token in reversed(said) if token >= first) - first
        times[: latest + (not has_closed)] = -np.inf
        peak = times.max()
        if peak > -np.inf and peak + np.log(np.exp(times - peak).sum()) > logits[:first].max():
            logits[:first] = -np.inf

    def cuts(self, said: Sequence[int], length: int) -> tuple[list[Cut], int | None]:
        """The segments of a window, and where to go on from if that is not the window's end.

        Words after the last whole segment are dropped, since the window may have cut them off.
        """
        is_time = [token >= self.first for token in said]
        ends = [n for n in range(1, len(said)) if is_time[n - 1] and is_time[n]]
        if not ends:
            times = [token - self.first for token in said if token >= self.first]
            return [Cut(0, times[-1] if times and times[-1] else length, said)], None
        is_finished = is_time[-2:] == [False, True]
        parts = [said[a:b] for a, b in pairwise([0, *ends, *[len(said)] * is_finished])]
        cuts = [Cut(max(x[0] - self.first, 0), x[-1] - self.first, x) for x in parts]
        return cuts, None if is_finished else cuts[-1].end
