"""Texts to vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from shapewright import native
from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.importers.families.config import Config
from shapewright.importers.families.table import address_of, choose
from shapewright.ir.arrays import Array
from shapewright.pipelines.batching import hints_for, longest_text, run_sorted
from shapewright.pipelines.pooling import pooled_plan, pooled_weights, stages_of
from shapewright.weights import companion_json
from shapewright.weights.locations import Location

# The options of an encoder's stage, with the values that change nothing.
_NOT_IMPLEMENTED: dict[str, Any] = {
    "transformer_task": "feature-extraction",
    **{f"{part}_{end}": {} for part in ("config", "tokenizer") for end in ("args", "kwargs")},
    **{name: {} for name in ("processor_kwargs", "processing_kwargs")},
}


class Embedder:
    """Tokenises, batches, pools and normalises as a checkpoint of sentence-transformers says.

    `checkpoint` is a folder or `hf://owner/repo`. `pooling` and `max_length` replace its own.
    `compile` replaces `sw.compile`, with its options. Calls from several threads are safe.
    """

    def __init__(
        self,
        checkpoint: Location,
        *,
        pooling: str | None = None,
        max_length: int | None = None,
        threads: int | None = None,
        numerics: str = "fast",
        compile: Callable[..., native.Model] | None = None,
    ) -> None:
        whole = address_of(checkpoint)
        # Vectors that are pooled in another way look just as right.
        stages = stages_of(whole, "refuse" if pooling is None else "warn")
        location = stages[0].location if stages else whole
        choice = choose(location, head="none").encoder()
        usual = "lasttoken" if choice.definition in ("gpt", "llama") else "mean"
        encoder = choice.plan()
        if "input_ids" not in encoder.inputs:
            message = f"{whole} takes {listed(encoder.inputs)}, so it cannot embed text"
            raise ShapewrightError("E_UNSUPPORTED", message, fix="sw.load gives its hidden states")
        settings = _config(whole, "config_sentence_transformers.json", is_due=bool(stages))
        pooling = pooling if stages or pooling is not None else usual
        plan = pooled_plan(encoder, stages, pooling, settings.sizes(n="truncate_dim").get("n"))

        own = _config(location, "sentence_bert_config.json", is_due=bool(stages))
        own.require(**_NOT_IMPLEMENTED)
        most = plan.signature.ranges[str(plan.input_shape[1])][-1]
        if max_length is None:
            stated = own.sizes(length="max_seq_length").get("length")
            max_length = min(stated or longest_text(plan.signature, location), most)
        self.max_length: int = checked_number("max_length", max_length, int, least=3, most=most)
        """A longer text is cut to this many tokens."""
        self.dimension = int(plan.output_shape[1])
        self._lowers = own.flag("do_lower_case")
        self._tokenizer = Tokenizer(location, self.max_length)
        self.prompts, self._usual_prompt = _prompts(settings)
        self._pools_prompt = not stages or stages[1].config.get("include_prompt", True)
        compile = compile or partial(native.compile, threads=threads, numerics=numerics)
        self.model = compile(
            plan, pooled_weights(location, stages), hints=hints_for(plan.signature)
        )
        """From tokens to vectors. It may be replaced, as by a quantised copy."""

    def __call__(self, texts: str | Iterable[str], *, prompt: str | None = None) -> Array:
        """The vectors `[n, dimension]` of the texts, in their order; for one text, `[dimension]`.

        `prompt` goes before each text. It is a name in `prompts`, or else the words themselves.
        """
        if isinstance(texts, str):
            vector: Array = self([texts], prompt=prompt)[0]
            return vector
        prompt = self._usual_prompt if prompt is None else checked_texts([prompt])[0]
        before = self.prompts.get(prompt, prompt)
        if before and not self._pools_prompt:
            message = "this checkpoint sets include_prompt to false, which is not implemented"
            raise ShapewrightError("E_UNSUPPORTED", message, fix='pass prompt=""')
        whole = [(before + text).strip() for text in checked_texts(texts)]
        tokens = self._tokenizer.encode_all([x.lower() for x in whole] if self._lowers else whole)
        vectors = np.empty((len(tokens), self.dimension), np.float32)
        # Pooling goes by the mask, and a config's own id for padding may be outside the table.
        for numbers, batch in run_sorted(self.model, tokens, pad_id=0):
            vectors[numbers] = batch
        return vectors


def checked_texts(texts: Any) -> list[str]:
    if not isinstance(texts, Iterable) or isinstance(texts, bytes):
        message = f"texts must be a string or a list of them, not {type(texts).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)
    found = list(texts)
    for number, text in enumerate(found):
        if not isinstance(text, str):
            raise ShapewrightError("E_ARGUMENT", f"text {number} is {text!r:.60}, not a string")
        try:
            text.encode()
        except UnicodeError:
            raise ShapewrightError("E_ARGUMENT", f"text {number} is not valid Unicode") from None
    return found


def _config(location: str, name: str, *, is_due: bool) -> Config:
    return Config(location, companion_json(location, name, "warn" if is_due else "ignore"))


def _prompts(config: Config) -> tuple[dict[str, str], str]:
    """The checkpoint's prompts by name, and the name of the one to use unasked."""
    prompts = {name: text or "" for name, text in config.section("prompts").options.items()}
    if not all(isinstance(text, str) for text in prompts.values()):
        raise config.malformed("prompts", "texts by name")
    names = {"": ""} | {name: name for name in prompts}
    return prompts, config.choice("default_prompt_name", names, "")
