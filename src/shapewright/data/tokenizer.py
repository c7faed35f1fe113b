"""Text to token ids and back, through either API of the tokenizers library: 0.x's or 1.x's."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from shapewright.data.tokenizer_files import TokenizerFiles
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra

Text = str | tuple[str, str]


class Tokens(NamedTuple):
    """`segments` tell the two texts of a pair apart."""

    ids: Sequence[int]
    segments: Sequence[int]


class Tokenizer:
    """The tokenizer beside a checkpoint. It never pads, and cuts texts only to `max_length`."""

    def __init__(self, weights: str, max_length: int | None = None) -> None:
        self._import_library()
        self.files = TokenizerFiles(weights)
        self._splits_special = bool(self.files.settings.get("split_special_tokens"))
        try:
            pipeline = {"version": "1.0", "added_tokens": [], **self.files.pipeline()}
            side = "Left" if self.files.settings.get("truncation_side") == "left" else "Right"
            cut = {"max_length": max_length, "direction": side, "strategy": "LongestFirst"}
            truncation = cut | {"stride": 0} if max_length else None
            self._stored = json.dumps(pipeline | {"padding": None, "truncation": truncation})
            known = {token["content"] for token in pipeline["added_tokens"]}
            self._added = [x for x in self.files.added_tokens() if x["content"] not in known]
            self._build()
        except ShapewrightError:
            raise
        except Exception as error:  # The library raises no class of its own.
            message = f"the tokenizer of {weights} is malformed: {error!r}"
            raise ShapewrightError("E_FILE", message) from None

    def __getstate__(self) -> dict[str, Any]:
        """The library's own pickles leave out how special tokens are encoded."""
        return {k: v for k, v in vars(self).items() if k not in ("_library", "_tokenizer")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._import_library()
        self._build()

    def _import_library(self) -> None:
        self._library = import_extra("tokenizers", "text", "reading text")
        self._is_compiled = hasattr(self._library.Tokenizer, "compile")  # As of 1.0.

    def _build(self) -> None:
        tokenizer = self._library.Tokenizer.from_str(self._stored)
        tokenizer.add_tokens([self._library.AddedToken(**token) for token in self._added])
        if not self._is_compiled:  # It cannot be set while another thread is encoding.
            tokenizer.encode_special_tokens = self._splits_special
        self._tokenizer = tokenizer.compile() if self._is_compiled else tokenizer

    @property
    def vocabulary_size(self) -> int:
        """Without the added tokens, which a network need not know."""
        return int(self._tokenizer.get_vocab_size(with_added_tokens=False))

    def added_tokens(self) -> list[str]:
        own = self._tokenizer
        by_id = own.added_tokens if self._is_compiled else own.get_added_tokens_decoder()
        return [token.content for token in by_id.values()]

    def id_of(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        return list(self._encoded(self._tokenizer.encode, text, add_special_tokens).ids)

    def encode_all(self, texts: Sequence[Text]) -> list[Tokens]:
        """The tokens of each text or pair of texts, with the special ones."""
        # Finding offsets takes time, and as of 1.0 there are none.
        encode = getattr(self._tokenizer, "encode_batch_fast", self._tokenizer.encode_batch)
        return [Tokens(x.ids, x.type_ids) for x in self._encoded(encode, list(texts), True)]

    def _encoded(self, encode: Callable[..., Any], text: object, add_special_tokens: bool) -> Any:
        options = {"add_special_tokens": add_special_tokens}
        if self._is_compiled:
            options["encode_special_tokens"] = self._splits_special
        try:
            return encode(text, **options)
        except Exception as error:  # Such as for a word that is unknown, with no token for that.
            message = f"the tokenizer of {self.files.weights} cannot encode {text!r:.60}: {error}"
            raise ShapewrightError("E_FILE", message) from None

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens))

    def continuation(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that `tokens` add to `prompt`, as they come, and never half a character."""
        if self.decode(prompt).endswith("\N{REPLACEMENT CHARACTER}"):
            # The stream would take this for half a character, and repeat the prompt.
            prompt = self.encode(".", add_special_tokens=False)
        step, held = self._stream(prompt), []
        for token in tokens:
            held.append(token)
            try:
                piece = step(token)
            except Exception:  # A stray byte has spoilt the run of bytes that was already shown.
                piece, step = self.decode(held), self._stream([token])
            if piece is not None:
                yield piece
                held = []
        yield self.decode(held)

    def _stream(self, context: Sequence[int]) -> Callable[[int], str | None]:
        start = partial(self._library.decoders.DecodeStream, ids=context, skip_special_tokens=True)
        if self._is_compiled:
            return partial(start(self._tokenizer).step)
        return partial(start().step, self._tokenizer)
