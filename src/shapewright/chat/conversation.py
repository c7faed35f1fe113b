"""A conversation with a checkpoint that has a chat template."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack

from shapewright.chat.answers import Answer, Usage, checked_stop_strings
from shapewright.chat.settings import GenerationConfig
from shapewright.data.chat import render_chat
from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.generation import Sampler, SamplingOptions
from shapewright.generation.sampling import token_ids
from shapewright.importers.loading import load
from shapewright.native import Model
from shapewright.weights.locations import Location

DEFAULT_NEW_TOKENS = 1024


class ChatOptions(SamplingOptions, total=False):
    """Each replaces the checkpoint's own setting."""

    max_new_tokens: int
    stop_strings: str | Iterable[str] | None


class Chat:
    """A conversation. Each turn computes only the tokens that it adds.

    `checkpoint` is a folder, `hf://owner/repo` or a GGUF file. It gives the tokenizer, the chat
    template, the settings, and the model unless one is given. A chat serves one thread at a time.
    """

    def __init__(
        self,
        checkpoint: Location,
        *,
        system: str | None = None,
        model: Model | None = None,
        threads: int | None = None,
        numerics: str = "fast",
        **options: Unpack[ChatOptions],
    ) -> None:
        # Whatever can be refused is, before the weights are fetched.
        _check_sources(checkpoint, model)
        location = os.fspath(checkpoint)
        self._tokenizer, self._config = Tokenizer(location), GenerationConfig(location)
        self._template = chat_template(self._tokenizer)
        self._options = check_options(options)
        try:
            check_options(self._config.options(self._options))
        except ShapewrightError as error:
            message = f"the generation settings of {location} are faulty: {error.message}"
            raise ShapewrightError("E_FILE", message, fix="give that option yourself") from None
        self.messages = [] if system is None else [_message("system", system)]
        """Each has a `role` and a `content`. They may be edited, and the next turn follows them."""
        self.usage: Usage | None = None
        """The counts of tokens in the latest turn, and why it ended."""
        if ignored := self._config.ignored:
            warnings.warn(ignored, stacklevel=2)
        self.model = model or load(location, threads=threads, numerics=numerics)
        self._positions = self._config.position_limit(self.model.module)
        self._session = self.model.session()

    def send(self, text: str, **options: Unpack[ChatOptions]) -> str:
        """The answer to a user's message. Both join `messages`."""
        return "".join(self.stream(text, **options))

    def stream(self, text: str, **options: Unpack[ChatOptions]) -> Iterator[str]:
        """As `send`, but yield the answer in pieces. `messages` has as much as has been yielded."""
        question, reply = _message("user", text), _message("assistant", "")
        prompt = chat_ids(self._tokenizer, self._template, [*self.messages, question])
        stops = self._config.stop_tokens(self._tokenizer)
        defaults: dict[str, Any] = {"max_new_tokens": DEFAULT_NEW_TOKENS, "stop_tokens": stops}
        given = defaults | self._config.options(self._options | check_options(options))
        answer = Answer(self._session, self._tokenizer, prompt, self._positions, **given)
        self.messages += [question, reply]
        self.usage = answer.usage
        return _recorded(answer, reply)

    def reset(self) -> None:
        """Forget all but the system message."""
        self.messages = [each for each in self.messages[:1] if each["role"] == "system"]

    def fork(self) -> Chat:
        """A chat that goes its own way from here, on the same model."""
        twin = copy.copy(self)
        twin.messages, twin._session = copy.deepcopy(self.messages), self._session.fork()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """The cache stays behind: the next turn computes it again from `messages`."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._session = self.model.session()


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, if a turn would take them."""
    checked, known = dict(options), list(ChatOptions.__annotations__)
    for name in checked.keys() - known:
        fix = f"it has {listed(known)}"
        raise ShapewrightError("E_ARGUMENT", f"a chat has no option {name}", fix=fix)
    if "stop_strings" in checked:
        checked["stop_strings"] = checked_stop_strings(checked["stop_strings"])
    for name in checked.keys() & {"stop_tokens", "suppress_tokens"}:  # An iterator serves once.
        checked[name] = token_ids(name, checked[name]).tolist()
    checked_number("max_new_tokens", checked.get("max_new_tokens", 0), int, least=0)
    others = ("max_new_tokens", "stop_strings", "stop_tokens")
    Sampler(**{name: value for name, value in checked.items() if name not in others})
    return checked


def chat_template(tokenizer: Tokenizer) -> str:
    if (template := tokenizer.files.chat_template()) is None:
        raise ShapewrightError(
            "E_FILE",
            f"{tokenizer.files.weights} has no chat template",
            fix="use a checkpoint that was tuned to chat; `generate` continues plain text",
        )
    return template


def chat_ids(
    tokenizer: Tokenizer, template: str, messages: Sequence[Mapping[str, str]]
) -> list[int]:
    """The tokens up to the assistant's answer."""
    if tokenizer.files.settings.get("sanitize_control_tokens"):
        texts = [each["content"] for each in messages if each["role"] != "assistant"]
        for token in tokenizer.added_tokens():
            if not token.isspace() and any(token in text for text in texts):
                message = f"this checkpoint does not let a message hold its control token {token}"
                raise ShapewrightError("E_ARGUMENT", message, fix="take it out")
    # A template writes the special tokens itself.
    text = render_chat(template, messages, tokenizer.files)
    return tokenizer.encode(text, add_special_tokens=False)


def _check_sources(checkpoint: object, model: object) -> None:
    if not isinstance(checkpoint, str | os.PathLike):
        message = f"a chat takes a checkpoint's path or address, not {type(checkpoint).__name__}"
        fix = "write Chat(checkpoint, model=model), since a model has no tokenizer"
        raise ShapewrightError("E_ARGUMENT", message, fix=fix)
    if not (model is None or isinstance(model, Model)):
        message = f"model must be a Model, not {type(model).__name__}"
        raise ShapewrightError("E_ARGUMENT", message, fix="make one with compile or load")


def _message(role: str, text: object) -> dict[str, str]:
    if not isinstance(text, str):
        raise ShapewrightError("E_ARGUMENT", f"a message must be a text, not {text!r:.60}")
    if any("\ud800" <= letter <= "\udfff" for letter in text):
        raise ShapewrightError("E_ARGUMENT", "a message is not valid UTF-8")
    return {"role": role, "content": text}


def _recorded(answer: Answer, reply: dict[str, str]) -> Iterator[str]:
    for piece in answer:
        reply["content"] += piece
        yield piece
