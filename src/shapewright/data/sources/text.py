"""Training data for a language model: a text, each of whose tokens follows from those before."""

from __future__ import annotations

import json
import re
import warnings
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shapewright.data.preparation import Preparation
from shapewright.data.records import read_lines
from shapewright.data.sources.source import Reading, Source
from shapewright.data.streams import Rows, Stream
from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError, counted
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.plan import Plan, format_shape

TEXT_SUFFIXES = (".txt", ".md")
BYTES = "bytes"

_USUAL_CONTEXT = 128
_LONGEST_WHOLE_CONTEXT = 256  # A network that takes no more than this is trained on all it takes.
_UP_TO_LAST_WORD = re.compile(r".*\S(?= \S)", re.DOTALL)


class TextFile(Source):
    options = ("tokenizer", "context")

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path)
        if reading.ignored:
            raise self.fault("a text has no columns", "if it is a table, name its --target")
        self.target_name, self._context = "the next token", reading.context
        blocks = map("".join, read_lines(path, reading.dialect.encoding))
        texts = (block.replace("\ufeff", "") for block in blocks)
        self._tokens: Array
        if reading.tokenizer in (None, BYTES):
            self._tokens = np.frombuffer(b"".join(map(str.encode, texts)), np.uint8)
            self._vocabulary, self._unit, self.companions = 256, "byte", _files_for_bytes()
            return
        tokenizer, ids = _opened(str(reading.tokenizer)), array("i")
        for piece in _between_words(texts):
            ids.extend(tokenizer.encode(piece, add_special_tokens=False))
        self._tokens, self._unit = np.frombuffer(ids, np.intc), "token"
        self._vocabulary = max(tokenizer.vocabulary_size, int(self._tokens.max(initial=0)) + 1)
        self.companions = _files_of(tokenizer)

    def input_row(self) -> tuple[str, Sequence[str]]:
        return "int64", ["T"]

    def output_row(self) -> Sequence[int | str]:
        return ["T", self._vocabulary]

    def cut_for(self, plan: Plan) -> None:
        name = plan.signature.token_input
        is_alone = plan.inputs.keys() - plan.signature.defaults.keys() == {name}
        if name is None or not is_alone or len(plan.output_shape) != 3:
            raise self.fault(
                "a text trains a network from token ids [B, T] to logits [B, T, V], not from "
                f"{format_shape(plan.input_shape)} to {format_shape(plan.output_shape)}",
                "if it is a table, name the column to predict with --target",
            )
        largest, scored = int(self._tokens.max(initial=0)), plan.output_shape[2]
        if isinstance(scored, int) and largest >= scored:
            raise self.fault(
                f"it has the {self._unit} {largest:,}, and the network scores only {scored:,}",
                f"give the embedding and the head {self._vocabulary}, or choose a --tokenizer",
            )
        length = self._context or _usual_context(plan, plan.inputs[name].shape[1])
        if len(self._tokens) <= length:
            problem = f"{counted(len(self._tokens), self._unit)} fill no context of {length}"
            raise self.fault(problem, "give a longer text, or a smaller --context")
        self._runs = sliding_window_view(self._tokens, length + 1)[::length]
        self.count, self.whole_target = len(self._runs), self._runs[:, 1:]
        self.target = self._runs[:1, 1:]
        self.notes.append(
            f"{self.path} has {counted(len(self._tokens), self._unit)}, in examples of {length}"
        )

    def fit(self, plan: Plan, rows: Array, known: Preparation) -> Preparation:
        from shapewright.generation import LanguageModel, length_symbol  # Other data needs none.

        try:
            if length_symbol(plan):  # A fixed length alone rules a step out, and shows nothing.
                LanguageModel.of(plan)
        except ShapewrightError as error:
            risk = "if it sees later tokens, it learns to copy them, and its losses mean nothing"
            warnings.warn(f"{error.message}; {risk}", stacklevel=1)
        return super().fit(plan, rows, known)

    def inputs(self, plan: Plan, preparation: Preparation) -> list[Rows]:
        name, ids = str(plan.signature.token_input), self._runs[:, :-1]
        dtype = NUMPY_DTYPES[plan.signature.inputs[name].dtype]
        tokens = Stream.of(self.count, lambda rows: ids[rows].astype(dtype))
        return self._with_defaults(plan, {name: tokens})

    def contents(self, inputs: list[Rows]) -> list[Rows]:
        return [self._tokens, np.array(self._runs.shape)]


def _usual_context(plan: Plan, length: object) -> int:
    if isinstance(length, int):
        return length
    allowed = plan.signature.ranges.get(str(length), range(1, _USUAL_CONTEXT + 1))
    if allowed[-1] <= _LONGEST_WHOLE_CONTEXT:
        return allowed[-1]
    return next(size for size in allowed if size >= _USUAL_CONTEXT)


def _between_words(blocks: Iterable[str]) -> Iterator[str]:
    """The same text, cut only before the space that begins a word, where tokens end anyway."""
    rest = ""
    for block in blocks:
        found = _UP_TO_LAST_WORD.match(block)
        end = found.end() if found else len(block)
        yield rest + block[:end]
        rest = block[end:]
    yield rest


def _opened(location: str) -> Tokenizer:
    try:
        return Tokenizer(location)
    except ShapewrightError as error:
        if error.code != "E_FILE":
            raise
        raise error.replace(fix=f"name another with --tokenizer, which may be {BYTES}") from None


def _files_of(tokenizer: Tokenizer) -> dict[str, str]:
    """Without any chat template, since the model learns plain text."""
    files = tokenizer.files
    added = {str(tokenizer.id_of(each["content"])): each for each in files.added_tokens()}
    settings = {key: value for key, value in files.settings.items() if key != "chat_template"}
    return _files(
        files.pipeline(), settings | files.special_tokens | {"added_tokens_decoder": added}
    )


def _files_for_bytes() -> dict[str, str]:
    """GPT-2's kind of tokenizer with no merges. It stands in a letter for each unprintable byte."""
    unprintable = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    letters = {byte: chr(256 + at) for at, byte in enumerate(unprintable)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    vocabulary = {letters.get(byte, chr(byte)): byte for byte in range(256)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    return _files({"pre_tokenizer": level, "model": model, "decoder": level}, {})


def _files(pipeline: dict[str, object], settings: dict[str, object]) -> dict[str, str]:
    whole = {"version": "1.0", "added_tokens": [], **pipeline}
    return {"tokenizer.json": json.dumps(whole), "tokenizer_config.json": json.dumps(settings)}
