"""The `generate` command."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from shapewright.cli import INTERRUPTED, networks
from shapewright.cli.networks import (
    InputShapes,
    Net,
    NumericsOption,
    Sidecar,
    Threads,
    Weights,
)
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.numerics import Numerics

DEFAULT_NEW_TOKENS = 256


def generate(
    net: Net,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The text, or - to read stdin.")],
    weights: Weights = None,
    max_new_tokens: Annotated[
        int, typer.Option("--max-new-tokens", "-n", min=1, help="Stop after this many.")
    ] = DEFAULT_NEW_TOKENS,
    temperature: Annotated[
        float | None, typer.Option(help="Draw tokens. Default: take the likeliest.")
    ] = None,
    top_k: Annotated[int | None, typer.Option(help="Draw among this many likeliest.")] = None,
    top_p: Annotated[
        float | None, typer.Option(help="Draw among the fewest that hold this probability.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the draws repeatable.")] = None,
    system: Annotated[str | None, typer.Option(help="A chat's system message.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Leave the chat template out.")] = False,
    stats: Annotated[bool, typer.Option("--stats", help="Print the speed on stderr.")] = False,
    inputs: InputShapes = None,
    sidecar: Sidecar = None,
    threads: Threads = None,
    numerics: NumericsOption = Numerics.FAST,
) -> None:
    """Continue a text, or answer it if the checkpoint has a chat template."""
    from shapewright import native
    from shapewright.cli import prompts
    from shapewright.data.tokenizer import Tokenizer
    from shapewright.generation import Sampler, check_room, position_limit, sequence_of

    # Whatever can be refused is, before the weights are fetched.
    plan = networks.load_plan(net, inputs, None, sidecar)
    _, length = sequence_of(plan)
    Sampler(temperature, top_k, top_p, seed)
    weights = networks.weights_of(net, weights)
    if weights is None:
        message = "generating needs trained weights, with a tokenizer beside them"
        raise ShapewrightError("E_FILE", message, fix=f"give {networks.weights_option(net)}")
    tokenizer = Tokenizer(weights)
    ids = prompts.prompt_ids(tokenizer, _read(prompt), system, raw=raw)
    limit = min(filter(None, [position_limit(plan, length), prompts.trained_positions(weights)]))
    check_room(len(ids), 1, limit)
    count = min(max_new_tokens, limit - len(ids) + 1)
    stops = prompts.stop_tokens(tokenizer, weights)

    model = native.compile(plan, weights, threads=threads, numerics=numerics.value)
    steps = model.stream(
        [ids],
        count,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        stop_tokens=stops,
    )
    times: list[float] = []
    tokens = itertools.takewhile(lambda token: token not in stops, (int(x[0]) for x in steps))
    try:
        for piece in tokenizer.continuation(ids, _timed(tokens, times)):
            print(piece, end="", flush=True)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None  # Older releases of Typer would exit with 1.
    finally:
        print(flush=True)
    if len(times) == count < max_new_tokens:
        print(f"note: stopped at the limit of {limit} positions", file=sys.stderr)
    if stats:
        speed = f", {(len(times) - 1) / (times[-1] - times[0]):.1f} a second" if times[1:] else ""
        print(f"{len(ids)} tokens in the prompt, {len(times)} new{speed}", file=sys.stderr)


def _read(prompt: str) -> str:
    try:
        text = sys.stdin.read() if prompt == "-" else prompt
        text.encode()
    except UnicodeError:
        raise ShapewrightError("E_ARGUMENT", "the prompt is not valid UTF-8") from None
    return text


def _timed(tokens: Iterable[int], times: list[float]) -> Iterator[int]:
    for token in tokens:
        times.append(time.perf_counter())
        yield token
