"""A model's tokens as text, piece by piece, up to a stop token or a stop string."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.generation import Session, check_room
from shapewright.generation.batches import common_prefix
from shapewright.generation.sampling import token_ids
from shapewright.ir.arrays import Array


@dataclass
class Usage:
    """What an answer has taken so far."""

    prompt_tokens: int
    cached_tokens: int
    """Those of the prompt that the session already had."""
    new_tokens: int = 0
    tokens_per_second: float | None = None
    """From the first new token on."""
    ending: Literal["stop", "max_new_tokens", "positions"] | None = None
    """None while it is under way, or if it was abandoned."""


class Answer:
    """Yields the text that follows `prompt`. The session keeps what it shares with that prompt."""

    def __init__(
        self,
        session: Session,
        tokenizer: Tokenizer,
        prompt: list[int],
        positions: int,
        *,
        max_new_tokens: int,
        stop_tokens: Any,
        stop_strings: str | Iterable[str] | None = None,
        **options: Any,
    ) -> None:
        self._stop_strings = checked_stop_strings(stop_strings)
        self._stops = token_ids("stop_tokens", stop_tokens).tolist()
        self._wanted = checked_number("max_new_tokens", max_new_tokens, int, least=0)
        check_room(len(prompt), 1, positions)
        count, (known,) = min(self._wanted, positions - len(prompt) + 1), session.tokens or [[]]
        session.rewind(kept := common_prefix(known, prompt))
        rest = [prompt[kept:]] if prompt[kept:] else None
        steps = session.stream(rest, count, stop_tokens=self._stops, **options)
        self.usage = Usage(len(prompt), kept)
        self._pieces = tokenizer.continuation(prompt, self._counted(steps))

    def __iter__(self) -> Iterator[str]:
        """Text that may be the start of a stop string is held back until that is known."""
        held, stops = "", self._stop_strings
        for piece in self._pieces:
            held += piece
            if found := [held.index(stop) for stop in stops if stop in held]:
                held, self.usage.ending = held[: min(found)], "stop"
                break
            starts = (n for n in range(len(held)) if any(x.startswith(held[n:]) for x in stops))
            if safe := next(starts, len(held)):
                yield held[:safe]
                held = held[safe:]
        if held:
            yield held

    def _counted(self, steps: Iterable[Array]) -> Iterator[int]:
        usage, start = self.usage, 0.0
        for (token,) in steps:
            if token in self._stops:
                usage.ending = "stop"
                return
            if usage.new_tokens:
                usage.tokens_per_second = usage.new_tokens / (time.perf_counter() - start)
            else:
                start = time.perf_counter()
            usage.new_tokens += 1
            yield int(token)
        usage.ending = "max_new_tokens" if usage.new_tokens == self._wanted else "positions"


def checked_stop_strings(given: Any) -> Sequence[str]:
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    texts = [] if given is None else [given] if is_one else list(given)
    if not all(isinstance(text, str) and text for text in texts):
        message = f"stop_strings must be texts that are not empty, not {given!r:.60}"
        raise ShapewrightError("E_ARGUMENT", message)
    return texts
