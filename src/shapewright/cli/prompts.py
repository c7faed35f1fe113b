"""What the files beside a checkpoint say about its text: the chat template and where to stop."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from shapewright.diagnostics import ShapewrightError, read_source
from shapewright.diagnostics.extras import import_extra
from shapewright.weights import companion, companion_json

# A character may span four tokens, and a tokenizer may spell a token by the one before it.
_MAX_PENDING_TOKENS = 4
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class TextSettings:
    def __init__(self, weights: str) -> None:
        self._weights = weights
        self._tokenizer = companion_json(weights, "tokenizer_config.json")
        self._model = companion_json(weights, "config.json")
        self._generation = companion_json(weights, "generation_config.json")

    @property
    def position_limit(self) -> int | None:
        """The longest sequence that the weights were trained for."""
        limit = self._model.get("max_position_embeddings")
        return limit if type(limit) is int and limit > 0 else None

    def stop_tokens(self, tokenizer: Any) -> list[int]:
        named = self._special_tokens().get("eos_token")
        found = [tokenizer.token_to_id(named) if named else None]
        for settings in (self._generation, self._model):
            given = settings.get("eos_token_id")
            found += given if isinstance(given, list) else [given]
        return [token for token in found if type(token) is int and token >= 0]

    def chat_template(self) -> str | None:
        if path := companion(self._weights, "chat_template.jinja"):
            return read_source(path, code="E_FILE").text
        template = self._tokenizer.get("chat_template")
        if isinstance(template, list):
            named = {e.get("name"): e.get("template") for e in template if isinstance(e, dict)}
            template = named.get("default")
        return template if isinstance(template, str) else None

    def chat(self, template: str, messages: Sequence[Mapping[str, str]]) -> str:
        """The text up to the assistant's answer. A template is foreign code, so it is sandboxed."""
        sandbox = import_extra("jinja2.sandbox", "text", "a chat template")
        environment = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        environment.globals |= {"raise_exception": _raise, "strftime_now": datetime.now().strftime}
        try:
            text: str = environment.from_string(template).render(
                messages=messages, add_generation_prompt=True, **self._special_tokens()
            )
        except Exception as error:  # Its expressions may raise anything.
            raise ShapewrightError(
                "E_FILE",
                f"the chat template of {self._weights} fails: {error}",
                fix="--raw continues the prompt as it is",
            ) from None
        return text

    def _special_tokens(self) -> dict[str, str]:
        tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in self._tokenizer.items()
            if name.endswith("_token")
        }
        return {name: token for name, token in tokens.items() if isinstance(token, str)}


def pieces_of_text(tokenizer: Any, context: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
    """The text that `tokens` add to `context`, as they come, and never half a character."""
    shown = list(context[-_MAX_PENDING_TOKENS:])
    pending: list[int] = []

    def added() -> str:
        text: str = tokenizer.decode(shown + pending)
        return text[len(tokenizer.decode(shown)) :]

    for token in tokens:
        pending.append(token)
        text = added()
        if text and (not text.endswith(_INCOMPLETE) or len(pending) > _MAX_PENDING_TOKENS):
            yield text
            shown, pending = pending, []
    yield added()


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
