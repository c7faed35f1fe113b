"""What the output of each kind of head says about a text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapewright.data.tokenizer import Tokenizer
from shapewright.ir.arrays import Array

_OUTSIDE = "O"
_LONGEST_ANSWER = 15


def chances_of(logits: Array) -> Array:
    """A softmax along the last axis."""
    with np.errstate(invalid="ignore"):
        powers = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    chances: Array = powers / powers.sum(-1, keepdims=True)
    return chances


def entities(
    logits: Array, ids: Sequence[int], labels: Sequence[str], tokenizer: Tokenizer, text: str
) -> list[dict[str, Any]]:
    """Runs of words with one label, from `[T, labels]`. A word has the label of its first token."""
    chances, runs = chances_of(logits), list[tuple[str, list[int], list[float]]]()
    for position, token in enumerate(ids):
        if tokenizer.decode([token]) != tokenizer.decode([token], skip_special_tokens=False):
            runs.append((_OUTSIDE, [], []))
            continue
        label = labels[int(chances[position].argmax())]
        kind = re.sub("^[BI]-", "", label)
        if runs and runs[-1][1] and _continues_word(runs[-1][1], token, tokenizer):
            runs[-1][1].append(token)
            continue
        if not runs or kind != runs[-1][0] or kind == _OUTSIDE or label.startswith("B-"):
            runs.append((kind, [], []))
        runs[-1][1].append(token)
        runs[-1][2].append(chances[position].max())
    return [
        {
            "text": _quoted(tokens, tokenizer, text),
            "name": kind,
            "probability": float(np.mean(sure)),
        }
        for kind, tokens, sure in runs
        if kind != _OUTSIDE
    ]


def answer(
    logits: Array, ids: Sequence[int], tokenizer: Tokenizer, pair: tuple[str, str]
) -> dict[str, Any]:
    """The likeliest span of the pair's second text, from the logits `[T, 2]` of its two ends."""
    (question,) = tokenizer.encode_all([(pair[0], "")])
    start = len(question.ids) - 1
    if list(ids[:start]) != list(question.ids[:start]):  # The question was cut too.
        separator = ids[-1]
        rest = range(ids.index(separator), len(ids))
        start = next((n for n in rest if ids[n] != separator), start)
    places = np.arange(min(start, len(ids) - 2), len(ids) - 1)
    # The first token stands for "no answer", and takes its share.
    starts, ends = chances_of(logits[[0, *places]].T)[:, 1:]
    spans = np.tril(np.triu(np.outer(starts, ends)), _LONGEST_ANSWER - 1)
    first, last = np.unravel_index(spans.argmax(), spans.shape)
    words = _quoted(ids[places[first] : places[last] + 1], tokenizer, pair[1])
    return {"text": words, "probability": float(spans[first, last])}


def _continues_word(before: Sequence[int], token: int, tokenizer: Tokenizer) -> bool:
    start, whole = tokenizer.decode(before), tokenizer.decode([*before, token])
    last, following = start[-1:], whole[len(start) :][:1]
    if last in ("", " "):  # The space before a word may be a token of its own.
        return not following.isspace()
    return (last + following).isalnum() or not whole.startswith(start)


def _quoted(ids: Sequence[int], tokenizer: Tokenizer, text: str) -> str:
    """The tokens' words as the text spells them, since decoding may lose case and spacing."""
    words = tokenizer.decode(ids).strip().removeprefix("##")
    pattern = r"\s*".join(map(re.escape, "".join(words.split())))
    found = re.search(pattern, text) or re.search(pattern, text, re.IGNORECASE)
    return found[0] if found else words
