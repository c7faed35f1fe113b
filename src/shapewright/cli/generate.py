"""The `generate` command."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli import INTERRUPTED, prompts
from shapewright.cli.models import Maker, Quantize
from shapewright.cli.networks import InputShapes, Net, NumericsOption, Sidecar, Threads, Weights
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.plan import Plan

DEFAULT_NEW_TOKENS = 256


@prompts.with_sampling
def generate(
    net: Net,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The text, or - to read stdin.")],
    weights: Weights = None,
    max_new_tokens: Annotated[
        int, typer.Option("--max-new-tokens", "-n", min=1, help="Stop after this many.")
    ] = DEFAULT_NEW_TOKENS,
    *,
    sampling: dict[str, Any],
    system: prompts.System = None,
    raw: Annotated[bool, typer.Option("--raw", help="Leave the chat template out.")] = False,
    stats: prompts.Stats = False,
    inputs: InputShapes = None,
    sidecar: Sidecar = None,
    threads: Threads = None,
    numerics: NumericsOption = Numerics.FAST,
    quantize: Quantize = None,
) -> None:
    """Continue a text, or answer it if the checkpoint has a chat template or an encoder."""
    from shapewright.chat.answers import Answer
    from shapewright.chat.conversation import check_options
    from shapewright.chat.settings import GenerationConfig
    from shapewright.data.tokenizer import Tokenizer
    from shapewright.generation import check_room

    # Whatever can be refused is, before the weights are fetched.
    make = Maker(net, threads, numerics, quantize)
    plan = make.plan(inputs, None, sidecar)
    source = _encoder_input(plan)
    given = check_options(sampling | {"max_new_tokens": max_new_tokens})
    weights = prompts.required_weights(net, make.weights(weights))
    tokenizer, config = Tokenizer(weights), GenerationConfig(weights)
    ids, encoded = prompts.prompt_ids(tokenizer, _read(prompt), system, raw=raw), {}
    if source:
        ids, encoded = [config.decoder_start], {source: [ids]}
    positions = config.position_limit(plan)
    check_room(len(ids), 1, positions)

    model = make(plan, weights)
    session, stops = model.session(encoded), config.stop_tokens(tokenizer)
    answer = Answer(session, tokenizer, ids, positions, stop_tokens=stops, **given)
    try:
        prompts.show(answer)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None  # Older releases of Typer would exit with 1.
    prompts.report(answer.usage, stats=stats)


def _encoder_input(plan: Plan) -> str | None:
    """The input that takes the prompt, if it is not the one that the answer continues."""
    from shapewright.generation import sequence_of

    signature, (tokens, length) = plan.signature, sequence_of(plan)
    ports = (
        x for x in signature.inputs.items() if x[0] != tokens and x[0] not in signature.defaults
    )
    others = {name: port for name, port in ports if length.expr not in port.sizes}
    for name, (dtype, sizes) in others.items():
        if len(others) > 1 or not dtype.is_integer or len(sizes) != 2:
            message = f"this network also needs the input {name}, which a prompt cannot give"
            raise ShapewrightError("E_UNSUPPORTED", message, fix="run takes sound and pictures")
    return next(iter(others), None)


def _read(prompt: str) -> str:
    try:
        text = sys.stdin.read() if prompt == "-" else prompt
        text.encode()
    except UnicodeError:
        raise ShapewrightError("E_ARGUMENT", "the prompt is not valid UTF-8") from None
    return text
