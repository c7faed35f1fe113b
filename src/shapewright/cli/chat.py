"""The `chat` command."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli import INTERRUPTED, prompts, uses_color
from shapewright.cli.models import Maker, Quantize
from shapewright.cli.networks import InputShapes, Net, NumericsOption, Sidecar, Threads, Weights
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.chat import Chat

_HELP = "/reset starts afresh, /undo takes the last turn back, and /exit or Ctrl-D leaves."


@prompts.with_sampling
def chat(
    net: Net,
    weights: Weights = None,
    system: prompts.System = None,
    max_new_tokens: Annotated[
        int | None, typer.Option("--max-new-tokens", "-n", min=1, help="The most in an answer.")
    ] = None,
    *,
    sampling: dict[str, Any],
    stats: prompts.Stats = False,
    inputs: InputShapes = None,
    sidecar: Sidecar = None,
    threads: Threads = None,
    numerics: NumericsOption = Numerics.FAST,
    quantize: Quantize = None,
) -> None:
    """Talk with a language model, a line a turn. Its own settings fill in those not given."""
    from shapewright.chat.conversation import Chat, chat_template, check_options
    from shapewright.data.tokenizer import Tokenizer
    from shapewright.generation import sequence_of

    # Whatever can be refused is, before the weights are fetched.
    make = Maker(net, threads, numerics, quantize)
    plan = make.plan(inputs, None, sidecar)
    sequence_of(plan)
    length = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
    given = check_options(sampling | length)
    weights = prompts.required_weights(net, make.weights(weights))
    chat_template(Tokenizer(weights))

    model = make(plan, weights)
    conversation = Chat(weights, system=system, model=model, **given)
    try:
        _converse(conversation, is_typed=sys.stdin.isatty(), stats=stats)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None  # Older releases of Typer would exit with 1.


def _converse(conversation: Chat, *, is_typed: bool, stats: bool) -> None:
    """At a terminal, a fault or Ctrl-C ends only the turn."""
    for line in _lines(is_typed=is_typed):
        if line.strip() == "/exit":
            return
        if line.strip() == "/reset":
            conversation.reset()
        elif line.strip() == "/undo":
            if len(conversation.messages) > 1:
                del conversation.messages[-2:]
        elif line.strip():
            try:
                prompts.show(conversation.stream(line))
                assert conversation.usage
                prompts.report(conversation.usage, stats=stats)
            except (ShapewrightError, KeyboardInterrupt) as error:
                if not is_typed:
                    raise
                if isinstance(error, ShapewrightError):
                    print(error.render(color=uses_color()), file=sys.stderr)


def _lines(*, is_typed: bool) -> Iterator[str]:
    if is_typed:
        print(_HELP, file=sys.stderr)
        with contextlib.suppress(ImportError):  # Editing keys. Windows has its own.
            import_module("readline")
    while True:
        try:
            yield input("> " if is_typed else "").removesuffix("\r")
        except EOFError:
            print(end="\n" * is_typed)
            return
        except UnicodeError:
            raise ShapewrightError("E_ARGUMENT", "a message is not valid UTF-8") from None
