"""What `generate` and `chat` share: their options, and how an answer is shown."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli import networks
from shapewright.diagnostics import ShapewrightError

if TYPE_CHECKING:
    from shapewright.chat.answers import Usage
    from shapewright.data.tokenizer import Tokenizer

# By their keywords in `Chat`.
_SAMPLING = {
    "temperature": Annotated[
        float | None, typer.Option(help="Draw tokens; 0 takes the likeliest.")
    ],
    "top_k": Annotated[int | None, typer.Option(help="Draw among this many likeliest.")],
    "top_p": Annotated[
        float | None, typer.Option(help="Draw among the fewest that hold this probability.")
    ],
    "min_p": Annotated[
        float | None,
        typer.Option(help="Draw among those with this fraction of the top probability."),
    ],
    "repetition_penalty": Annotated[
        float | None, typer.Option(help="Above 1, tokens that have occurred become less likely.")
    ],
    "seed": Annotated[int | None, typer.Option(help="Makes the draws repeatable.")],
    "stop_strings": Annotated[
        list[str] | None,
        typer.Option("--stop", metavar="TEXT", help="End before this text. Repeat for several."),
    ],
}
System = Annotated[str | None, typer.Option(help="A chat's system message.")]
Stats = Annotated[bool, typer.Option("--stats", help="Print the speed on stderr.")]


def with_sampling(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options of sampling in place of `sampling`, which gets those that were given."""

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        options = {name: given.pop(name) for name in _SAMPLING}
        command(**given, sampling={n: v for n, v in options.items() if v not in (None, [])})

    parameters = list(inspect.signature(command, eval_str=True).parameters.values())
    at = [each.name for each in parameters].index("sampling")
    parameters[at : at + 1] = [
        parameters[at].replace(name=name, annotation=option, default=None)
        for name, option in _SAMPLING.items()
    ]
    gathering.__dict__["__signature__"] = inspect.Signature(parameters)
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering


def prompt_ids(tokenizer: Tokenizer, text: str, system: str | None, *, raw: bool) -> list[int]:
    """The text as a user's message, if there is a chat template, and otherwise as it is."""
    from shapewright.chat.conversation import chat_ids

    template = None if raw else tokenizer.files.chat_template()
    if template is None and system is not None:
        reason = "--raw leaves the chat template out" if raw else "there is no chat template"
        raise typer.BadParameter(reason, param_hint="--system")
    turns = [("system", system), ("user", text)]
    messages = [{"role": role, "content": said} for role, said in turns if said is not None]
    ids = tokenizer.encode(text) if template is None else chat_ids(tokenizer, template, messages)
    if not ids:
        raise ShapewrightError("E_ARGUMENT", "the prompt is empty, so there is nothing to continue")
    return ids


def required_weights(net: str, weights: str | None) -> str:
    if weights is None:
        message = "generating needs trained weights, with a tokenizer beside them"
        raise ShapewrightError("E_FILE", message, fix=f"give {networks.weights_option(net)}")
    return weights


def show(pieces: Iterable[str]) -> None:
    try:
        for piece in pieces:
            print(piece, end="", flush=True)
    finally:
        print(flush=True)


def report(usage: Usage, *, stats: bool) -> None:
    if usage.ending == "positions":
        limit = usage.prompt_tokens + usage.new_tokens - 1
        print(f"note: stopped at the limit of {limit} positions", file=sys.stderr)
    if stats:
        cached = f" ({usage.cached_tokens} cached)" if usage.cached_tokens else ""
        speed = f", {usage.tokens_per_second:.1f} a second" if usage.tokens_per_second else ""
        counts = f"{usage.prompt_tokens} tokens in the prompt{cached}, {usage.new_tokens} new"
        print(counts + speed, file=sys.stderr)
