"""What `run` reports about texts. A head is known by its node's name in the zoo's definitions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import typer

from shapewright.cli import inputs, predictions, results
from shapewright.cli.results import Entry
from shapewright.data.tokenizer import Text, Tokenizer, Tokens
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.files import is_file
from shapewright.ir.arrays import Array
from shapewright.language import resolve
from shapewright.native import Model
from shapewright.pipelines import readings
from shapewright.pipelines.batching import hints_for, longest_text, run_sorted
from shapewright.pipelines.pooling import has_pooling
from shapewright.plan import Plan
from shapewright.weights import companion_json
from shapewright.weights.rules import source_of

Compile = Callable[..., Model]
Reader = Callable[[Array, Sequence[int], Any], Entry]
"""From one text's output, its ids and the text itself."""

_LONGEST_ANSWER = 256


@dataclass
class TextTask:
    """`embeds` says whether the plan is the checkpoint's own, which its pooling may follow."""

    plan: Plan
    weights: str
    compiled: Compile
    top: int | None
    labels: Path | None
    out: Path | None
    in_pairs: bool
    embeds: bool

    def __post_init__(self) -> None:
        if "span" in self.plan:
            self.in_pairs = True
            if len(self.plan.output_shape) == 2 and (source := source_of(self.plan)):
                self.plan = resolve(source.text, arguments={"head": "span"})

    def entries(self, arguments: Sequence[str]) -> Iterator[Entry]:
        if self.in_pairs and len(arguments) % 2:
            wanted = "a question and its passage" if "span" in self.plan else "--pair"
            raise typer.BadParameter(f"the texts come two at a time, for {wanted}")
        words = list(map(inputs.text_of, arguments))
        for name in (x for x, text in zip(arguments, words, strict=True) if x == text):
            if Path(name).suffix and is_file(name):
                note = f"the text is the name {name} itself, since only .txt files are read"
                print(f"note: {note}", file=sys.stderr)
        titles, texts = (_paired(x) if self.in_pairs else x for x in (arguments, words))
        read: Reader | None = None
        if self.embeds and not self.in_pairs and self._has_pooling():
            from shapewright.pipelines.embedder import Embedder

            outputs = list(Embedder(self.weights, compile=self.compiled)(words))
            said: Sequence[Entry | None] = [None] * len(outputs)
        elif "decoder_input_ids" in self.plan.inputs:
            outputs, said = [], self._answers(self._tokens(texts))
        else:
            tokens = self._tokens(texts)
            read = None if self.top == 0 else self._reader(tokens)
            outputs = self._outputs(tokens)
            each = zip(outputs, tokens, texts, strict=True)
            said = [read(y, own.ids, text) if read else None for y, own, text in each]
        if self.out is not None:
            self._save(self.out, titles, outputs, read if "top" in (said[0] or ()) else None)
        for number, (title, entry) in enumerate(zip(titles, said, strict=True)):
            if entry or self.out is None:
                yield {"input": title} | (entry or {"outputs": {"output": outputs[number]}})

    def _has_pooling(self) -> bool:
        has_head = "head" in self.plan or "classifier" in self.plan
        return has_pooling(self.weights, "ignore" if has_head else "warn")

    def _save(
        self, path: Path, titles: Sequence[Text], outputs: Sequence[Array], ranks: Reader | None
    ) -> None:
        """A table has each text beside its likeliest classes, or else beside its output."""
        named = [{"output": each[None]} for each in outputs]
        if path.suffix not in predictions.SUFFIXES:
            results.save(path, named)
            return
        batches = (inputs.Batch({}, [results.title_of(each)]) for each in titles)
        count = self.top or 1
        ranking = None if ranks is None else lambda y: ranks(y, (), "")["top"][:count]
        predictions.write(path, map(predictions.Call, batches, named), ranking)

    @cached_property
    def _config(self) -> dict[str, Any]:
        return companion_json(self.weights, "config.json")

    @cached_property
    def _longest(self) -> int:
        return longest_text(self.plan.signature, self.weights)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.weights, self._longest)

    def _tokens(self, texts: Sequence[Text]) -> list[Tokens]:
        if not self.in_pairs and self.plan.output_shape[1:] == (1,) and len(texts) > 1:
            print("note: each text is scored alone; a reranker needs --pair", file=sys.stderr)
        tokens = self._tokenizer.encode_all(texts)
        for number, each in enumerate(tokens, 1):
            if len(each.ids) >= self._longest:
                note = f"only {self._longest} tokens of input {number} are read"
                print(f"note: {note}", file=sys.stderr)
        return tokens

    def _outputs(self, tokens: Sequence[Tokens]) -> list[Array]:
        pad_id = self._config.get("pad_token_id")
        model = self.compiled(self.plan, self.weights, hints=hints_for(self.plan.signature))
        has_positions, found = len(self.plan.output_shape) > 2, {}
        for numbers, batch in run_sorted(model, tokens, pad_id if type(pad_id) is int else None):
            for number, row in zip(numbers, batch, strict=True):
                found[number] = row[: len(tokens[number].ids)] if has_positions else row
        return [found[number] for number in range(len(tokens))]

    def _answers(self, tokens: Sequence[Tokens]) -> list[Entry]:
        """An encoder-decoder's, each with the likeliest tokens."""
        from shapewright.chat.settings import GenerationConfig

        if self.out is not None or "head" not in self.plan:
            message = f"the output for a text needs {self.weights}'s decoder_input_ids"
            raise ShapewrightError("E_ARGUMENT", message, fix="give all the ids in a .npz file")
        config, tokenizer = GenerationConfig(self.weights), self._tokenizer
        start, stops = [[config.decoder_start]], config.stop_tokens(tokenizer)
        model = self.compiled(self.plan, self.weights)
        answers = (
            model.generate(start, _LONGEST_ANSWER, stop_tokens=stops, inputs={"input_ids": [x.ids]})
            for x in tokens
        )
        return [{"text": tokenizer.decode(ids[0].tolist())} for ids in answers]

    def _reader(self, tokens: Sequence[Tokens]) -> Reader | None:
        plan, tokenizer, has_positions = self.plan, self._tokenizer, len(self.plan.output_shape) > 2
        if "span" in plan and has_positions:
            return lambda y, ids, pair: {"answer": readings.answer(y, ids, tokenizer, pair)}
        if "head" in plan:
            return self._word_reader(tokens)
        if "classifier" not in plan or "span" in plan:
            return None
        labels = results.label_names(plan, self.weights, self.labels)
        if has_positions:
            return lambda y, ids, text: {
                "entities": readings.entities(y, ids, labels, tokenizer, _joined(text))
            }
        if len(labels) == 1:
            return lambda y, *_: {"score": float(y[0])}
        if self._config.get("problem_type") == "regression":
            return None
        are_apart = results.is_multi_label(self.weights)
        chances_of = results.chances_apart if are_apart else readings.chances_of
        return lambda y, *_: {"top": self._likeliest(chances_of(y), labels.__getitem__)}

    def _word_reader(self, tokens: Sequence[Tokens]) -> Reader:
        def words(logits: Array) -> list[Entry]:
            return self._likeliest(readings.chances_of(logits), results.token_text(self._tokenizer))

        if any(node.arguments.get("causal") for node in self.plan.nodes):
            return lambda y, *_: {"top": words(y[-1])}
        blank = self._tokenizer.files.special_tokens.get("mask_token", "<mask>")
        blank_id = self._tokenizer.id_of(blank)
        if not all(blank_id in each.ids for each in tokens):
            raise ShapewrightError(
                "E_ARGUMENT",
                f"this network fills in blanks, and a text has no {blank}",
                fix=f"""for the hidden states, write '{self.weights}(head="none")'""",
            )
        return lambda y, ids, _: {"blanks": list(map(words, y[np.array(ids) == blank_id]))}

    def _likeliest(self, chances: Array, namer: results.Namer) -> list[Entry]:
        return results.likeliest(chances, namer, self.top or results.DEFAULT_TOP)


def _paired(texts: Sequence[str]) -> list[Text]:
    return list(zip(texts[::2], texts[1::2], strict=True))


def _joined(text: Text) -> str:
    return text if isinstance(text, str) else "\n".join(text)
