"""Sequences of different lengths on a back end whose arrays are rectangles."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np

from shapewright.ir.arrays import Array


class Sequences(ABC):
    """A back end's state of some sequences. What it cannot copy or rewind is computed again."""

    @abstractmethod
    def feed(self, inputs: Mapping[str, Array]) -> Array:
        """Take more positions of the inputs that grow, and give the logits `[B, V]` of the last."""

    def rewind(self, length: int) -> bool:
        """Keep only the first `length` positions of each, or else tell that it cannot."""
        return False

    def copy(self, rows: Sequence[int]) -> Self | None:
        """These sequences, with a state of their own."""
        return None

    def join(self, others: Sequence[Self]) -> Self | None:
        """These and the others, whatever their lengths, as a batch for one position at a time."""
        return None


class _Group(NamedTuple):
    """Rows that are computed together."""

    rows: list[int]
    state: Sequences


class Batch:
    """Brings a back end to the ids that it is given, from what it has already computed.

    Prompts are fed in groups of equal length, so none is padded and each gets the answer that it
    would get alone. The back end may then join the groups, to read the weights once a step.
    """

    def __init__(
        self,
        start: Callable[[Sequence[int]], Sequences],
        inputs_of: Callable[[Sequence[int], Array, int], Mapping[str, Array]],
        size: int,
    ) -> None:
        """`start` begins some rows. `inputs_of` takes them, their ids and the first's position."""
        self._start, self._inputs_of = start, inputs_of
        self._fed: list[list[int]] = [[] for _ in range(size)]
        self._groups: list[_Group] = []
        self._logits: Array | None = None
        self._may_join = True

    def copy(self) -> Batch:
        twin = Batch(self._start, self._inputs_of, len(self._fed))
        copies = [(rows, state.copy(range(len(rows)))) for rows, state in self._groups]
        twin._groups = [_Group(rows, state) for rows, state in copies if state]
        twin._fed, twin._logits = [list(ids) for ids in self._fed], self._logits
        return twin

    def reach(self, sequences: Sequence[list[int]]) -> Array:
        """The logits after each of these. The caller must not write to them."""
        if self._logits is not None and sequences == self._fed and self._has_every_row():
            return self._logits
        with self._forgetting_on_failure():
            starts = list(self._regrouped(sequences))
            self._groups, self._may_join = [group for group, _ in starts], True
            self._fed = [list(ids) for ids in sequences]
            return self._feed(
                self._inputs_of(rows, np.array([sequences[row][first:] for row in rows]), first)
                for (rows, _), first in starts
            )

    def step(self, tokens: Sequence[int]) -> Array:
        """The logits after one more token each."""
        with self._forgetting_on_failure():
            if self._may_join:
                self._join()
            inputs = [
                self._inputs_of(
                    rows, np.array([[tokens[x]] for x in rows]), len(self._fed[rows[0]])
                )
                for rows, _ in self._groups
            ]
            for ids, token in zip(self._fed, tokens, strict=True):
                ids.append(token)
            return self._feed(inputs)

    def _has_every_row(self) -> bool:
        return sum(len(rows) for rows, _ in self._groups) == len(self._fed)

    def _regrouped(self, sequences: Sequence[list[int]]) -> Iterator[tuple[_Group, int]]:
        """Groups that are alike in what they keep and what they lack, with how much they keep."""
        kept_rows: set[int] = set()
        for rows, state in self._groups:
            alike = defaultdict(list)
            for place, row in enumerate(rows):
                fed, ids = self._fed[row], sequences[row]
                alike[len(fed), min(common_prefix(fed, ids), len(ids) - 1), len(ids)].append(place)
            for (_, kept, _), places in alike.items():
                own = state if len(alike) == 1 else state.copy(places)
                kept = next((n for n in (kept, 0) if own and own.rewind(n)), -1)
                if own and kept >= 0:
                    kept_rows.update(chosen := [rows[place] for place in places])
                    yield _Group(chosen, own), kept
        by_length = defaultdict(list)
        for row in sorted({*range(len(sequences))} - kept_rows):
            by_length[len(sequences[row])].append(row)
        for rows in by_length.values():
            yield _Group(rows, self._start(rows)), 0

    def _join(self) -> None:
        first, *others = self._groups
        self._may_join = False
        if others and (joined := first.state.join([state for _, state in others])):
            self._groups = [_Group([row for rows, _ in self._groups for row in rows], joined)]

    def _feed(self, inputs: Iterable[Mapping[str, Array]]) -> Array:
        parts = [state.feed(each) for (_, state), each in zip(self._groups, inputs, strict=True)]
        order = [row for rows, _ in self._groups for row in rows]
        is_in_order = len(parts) == 1 and order == sorted(order)
        self._logits = parts[0] if is_in_order else np.concatenate(parts)[np.argsort(order)]
        return self._logits

    @contextmanager
    def _forgetting_on_failure(self) -> Iterator[None]:
        """A call that fails or is interrupted may leave a state half written."""
        try:
            yield
        except BaseException:
            self._groups, self._logits = [], None
            raise


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """How many ids they begin with alike."""
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
