"""Runs a network on texts of any lengths, in batches that need next to no padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from shapewright.data.tokenizer import Tokens
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.module import Signature
from shapewright.native import Model
from shapewright.weights import companion_json

# Enough rows for products to run at full speed, and few enough for activations to stay in cache.
TOKENS_AT_ONCE = 1024
# The sizes that code for such batches is tuned for.
_TYPICAL_LENGTH = 32
# A batch ends where the next text would be this much shorter than its first.
_MOST_PADDING = 1 / 8


def hints_for(signature: Signature) -> dict[str, int]:
    typical = TOKENS_AT_ONCE // _TYPICAL_LENGTH, _TYPICAL_LENGTH
    sizes = zip(signature.inputs["input_ids"].sizes, typical, strict=True)
    return {str(size): value for size, value in sizes if not isinstance(size, int)}


def longest_text(signature: Signature, location: str) -> int:
    """How many tokens the network takes, and the checkpoint was trained for."""
    length = signature.inputs["input_ids"].sizes[1]
    stated = (
        length if isinstance(length, int) else signature.ranges[str(length)][-1],
        companion_json(location, "tokenizer_config.json").get("model_max_length"),
        companion_json(location, "config.json").get("max_position_embeddings"),
    )
    return min(limit for limit in stated if type(limit) is int and limit > 0)


def run_sorted(
    model: Model, texts: Sequence[Tokens], pad_id: int | None
) -> Iterator[tuple[Array, Array]]:
    """For each batch, the numbers of its texts and the network's output.

    Without a `pad_id`, texts share a batch only if they are equally long.
    """
    lengths = np.array([len(each.ids) for each in texts], np.int64)
    if not lengths.all():
        raise ShapewrightError("E_ARGUMENT", f"text {lengths.argmin()} has no tokens")
    ports = model.module.signature.inputs
    rows, fixed_length = ports["input_ids"].sizes
    padding = 0 if pad_id is None or pad_id < 0 else _MOST_PADDING
    for numbers in _batches(lengths, padding, one_by_one=isinstance(rows, int)):
        width = fixed_length if isinstance(fixed_length, int) else lengths[numbers[0]]
        real = np.arange(width) < lengths[numbers, None]
        ids, segments = (
            np.full(real.shape, max(pad_id or 0, 0), np.int64),
            np.zeros(real.shape, np.int64),
        )
        ids[real] = [token for number in numbers for token in texts[number].ids]
        segments[real] = [segment for number in numbers for segment in texts[number].segments]
        inputs = {
            "input_ids": ids,
            "attention_mask": real.astype(np.int64),
            "token_type_ids": segments,
        }
        yield numbers, model({name: inputs[name] for name in ports})


def _batches(lengths: Array, padding: float, *, one_by_one: bool) -> Iterator[Array]:
    """The longest come first, so that the model's working memory is allocated once."""
    order = np.argsort(-lengths, kind="stable")
    descending, start = lengths[order], 0
    while start < len(order):
        longest = descending[start]
        candidates = descending[
            start : start + (1 if one_by_one else max(TOKENS_AT_ONCE // longest, 1))
        ]
        count = int(np.count_nonzero(candidates >= longest * (1 - padding)))
        yield order[start : start + count]
        start += count
