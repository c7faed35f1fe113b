"""The loop that feeds a language model its own tokens. Every back end shares it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any, TypedDict, Unpack

import numpy as np

from shapewright.diagnostics import ShapewrightError, counted, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.generation.batches import Batch, Sequences
from shapewright.generation.decoding import AsInput, LanguageModel, check_room
from shapewright.generation.prompts import as_rows, unpadded
from shapewright.generation.sampling import LogitsHook, Sampler, token_ids
from shapewright.ir.arrays import NUMPY_DTYPES, Array

DEFAULT_NEW_TOKENS = 32

Start = Callable[[Mapping[str, Array], bool], Sequences]
"""Begins sequences, given the inputs that do not grow, and whether a mask will hide anything."""


class SamplingOptions(TypedDict, total=False):
    """How tokens are chosen, and which of them end a sequence."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    suppress_tokens: int | Iterable[int] | None
    process_logits: LogitsHook | None
    seed: int | None
    stop_tokens: int | Iterable[int] | None


class Options(SamplingOptions, total=False):
    """The keywords of `generate` and `stream`."""

    inputs: Mapping[str, Any] | None


class Session:
    """Sequences that go on from call to call. Each call computes only the positions that are new.

    Make one with `Model.session`. It serves one thread at a time.
    """

    def __init__(
        self,
        model: LanguageModel,
        start: Start,
        inputs: Mapping[str, Any] | None = None,
        as_input: AsInput | None = None,
    ) -> None:
        self._model, self._start, self._as_input = model, start, as_input
        self._inputs = model.checked_inputs(inputs, as_input)
        self._fixed: Mapping[str, Array] = {}  # those inputs, with defaults and without masks
        self._tokens: list[list[int]] = []
        self._batch: Batch | None = None
        self._masks: Mapping[str, Array] = {}  # of the first prompts, if they have gaps
        self._turn = 0

    @property
    def tokens(self) -> list[list[int]]:
        """Each sequence's ids so far: prompts and answers, without padding."""
        return [list(ids) for ids in self._tokens]

    def generate(
        self, ids: Any = None, max_new_tokens: int | None = None, **options: Unpack[Options]
    ) -> Array:
        """Add `ids`, if there are any, and go on as `Model.generate` does."""
        columns = list(self.stream(ids, max_new_tokens, **options))
        return np.stack(columns, 1) if columns else np.empty((len(self._tokens), 0), np.int64)

    def stream(
        self, ids: Any = None, max_new_tokens: int | None = None, **options: Unpack[Options]
    ) -> Iterator[Array]:
        """As `generate`, but yield each step's ids `[B]`. The session keeps what it yields."""
        for name in options.keys() - Options.__annotations__.keys():
            fix = f"it has max_new_tokens, {listed(list(Options.__annotations__))}"
            raise ShapewrightError("E_ARGUMENT", f"generating has no option {name}", fix=fix)
        sampling: dict[str, Any] = dict(options)
        stops = token_ids("stop_tokens", sampling.pop("stop_tokens", None))
        inputs, count = sampling.pop("inputs", None), max_new_tokens
        count = DEFAULT_NEW_TOKENS if count is None else count
        count, sampler = checked_number("max_new_tokens", count, int, least=0), Sampler(**sampling)
        self._add(ids, inputs, count)
        return self._decode(count, sampler, {*stops.tolist()}, self._turn)

    @coding_memory_errors("generating")
    def feed(self, ids: Any = None) -> Array:
        """Add `ids`, if there are any, and give the logits `[B, V]` of the next tokens."""
        self._add(ids, None, 1)
        if self._batch is None:
            raise ShapewrightError("E_RUNTIME", "an empty batch has no logits")
        return self._batch.reach(self._tokens).copy()

    @coding_memory_errors("forking a session")
    def fork(self) -> Session:
        """A session that goes its own way from here, with a copy of the cache."""
        twin = copy.copy(self)
        twin._tokens, twin._batch = self.tokens, self._batch and self._batch.copy()
        return twin

    def rewind(self, length: int) -> None:
        """Keep each sequence's first `length` ids. A negative `length` drops that many instead."""
        longest = max(map(len, self._tokens), default=0)
        length = checked_number("length", length, int, least=-longest, most=longest)
        self._tokens, self._turn = [ids[:length] for ids in self._tokens], self._turn + 1
        lengths = np.array([[len(ids)] for ids in self._tokens])
        if any(mask.shape[1] > lengths.min() for mask in self._masks.values()):
            masks = self._masks.items()  # What takes the place of a dropped id is not hidden.
            self._begin({k: np.where(np.arange(x.shape[1]) < lengths, x, 1) for k, x in masks})

    def _add(self, ids: Any, inputs: Mapping[str, Any] | None, count: int) -> None:
        """Nothing changes unless all is well, and there is room for `count` more."""
        model, given = self._model, self._model.checked_inputs(inputs, self._as_input)
        is_new = not any(self._tokens)
        if not is_new and (changed := sorted(given.keys() - model.mask_names)):
            message = f"the input {changed[0]} cannot change in the middle of a session"
            raise ShapewrightError("E_BINDING", message, fix="start another with model.session")
        others = self._inputs | given
        named = (others if is_new else given).items()
        masks = {name: x for name, x in named if name in model.mask_names}
        rows, masks = ([[]], {}) if ids is None else unpadded(as_rows(ids), masks)
        model.check_ids(rows)
        if masks and not (is_new and masks.keys() <= model.signature.inputs.keys()):
            message = f"the input {min(masks)} may only mark padding at the ends of these prompts"
            raise ShapewrightError("E_RUNTIME", message)
        others = {name: x for name, x in others.items() if name not in model.mask_names}
        size = len(self._tokens) if not is_new else model.batch_size(others) or len(rows)
        rows = rows * size if len(rows) == 1 else rows
        if is_new:
            sequences = [list(ids) for ids in rows]
        elif len(rows) == size:
            sequences = [old + new for old, new in zip(self._tokens, rows, strict=True)]
        else:
            message = f"{len(rows)} prompts cannot continue {counted(size, 'sequence')}"
            raise ShapewrightError("E_RUNTIME", message)
        if not all(sequences):
            raise ShapewrightError("E_RUNTIME", "there is nothing to continue", fix="give a prompt")
        longest = max(map(len, sequences), default=1)
        check_room(longest, count, model.max_positions)
        self._fixed = model.completed(others, len(rows), longest) if is_new else self._fixed
        begins = is_new and (given or masks or len(rows) != len(self._tokens))
        self._inputs, self._tokens, self._turn = others, sequences, self._turn + 1
        if begins:
            self._begin(masks)

    def _begin(self, masks: Mapping[str, Array]) -> None:
        start = partial(_start_rows, self._model, self._start, self._fixed, bool(masks))
        inputs_of, size = partial(_growing_inputs, self._model, masks), len(self._tokens)
        self._masks, self._batch = masks, Batch(start, inputs_of, size) if size else None

    def _decode(self, count: int, sampler: Sampler, stops: Set[int], turn: int) -> Iterator[Array]:
        batch, sequences = self._batch, self._tokens
        if not (batch and count):
            return
        self._require_turn(turn)
        logits = batch.reach(sequences)
        # Lists, since each step leaves the caches cold, and then NumPy's calls are slow.
        tokens, going = [0] * len(sequences), list(range(len(sequences)))
        for left in reversed(range(count)):
            chosen = sampler(logits, sequences).tolist()
            for row in going:
                tokens[row] = chosen[row]
                sequences[row].append(chosen[row])
            going = [row for row in going if tokens[row] not in stops]
            yield np.array(tokens, np.int64)
            if not (left and going):
                return
            self._require_turn(turn)
            self._model.check_ids([tokens])
            logits = batch.step(tokens)

    def _require_turn(self, turn: int) -> None:
        if turn != self._turn:
            message = "this stream cannot go on, since its session has moved on without it"
            raise ShapewrightError("E_RUNTIME", message, fix="fork the session for each stream")


def _start_rows(
    model: LanguageModel,
    start: Start,
    context: Mapping[str, Array],
    is_masked: bool,
    rows: Sequence[int],
) -> Sequences:
    return start(model.rows_of(context, rows), is_masked)


def _growing_inputs(
    model: LanguageModel, masks: Mapping[str, Array], rows: Sequence[int], ids: Array, first: int
) -> dict[str, Array]:
    """The ids from position `first` on, and the masks, which are true beyond the first prompts."""
    ports = model.signature.inputs
    inputs = {name: np.ones(ids.shape, NUMPY_DTYPES[ports[name].dtype]) for name in model.masks}
    for name, mask in masks.items():
        given = mask[rows, first : first + ids.shape[1]]
        inputs[name][:, : given.shape[1]] = given
    return inputs | {model.tokens: ids.astype(NUMPY_DTYPES[ports[model.tokens].dtype], copy=False)}
