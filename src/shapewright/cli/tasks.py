"""`run` on texts and sound, for a network that takes the inputs of a transformers class."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from shapewright.cli import inputs
from shapewright.cli.results import Entry
from shapewright.cli.texts import Compile
from shapewright.plan import Plan


def kind_of(plan: Plan, arguments: Sequence[str]) -> str:
    """What the arguments are: "sound", "texts", or else "arrays" or what is read as such."""
    if any(Path(each).suffix.lower() in inputs.ARRAY_SUFFIXES for each in arguments):
        return "arrays"
    if {"input_features", "decoder_input_ids"} == plan.inputs.keys():
        return "sound"
    return "texts" if "input_ids" in plan.inputs and "attention_mask" in plan.defaults else "arrays"


def refuse_options(wanted: str, kind: str, options: Mapping[str, object]) -> None:
    """Refuse those that were given, unless the arguments are of the `wanted` kind."""
    for name, value in options.items():
        if kind != wanted and value not in (None, False):
            message = "it does not apply to this network and these inputs"
            raise typer.BadParameter(message, param_hint=f"--{name}")


def transcripts(
    plan: Plan,
    weights: str | None,
    compiled: Compile,
    files: Sequence[str],
    language: str | None,
    translate: bool,
    is_timed: bool,
) -> Iterator[Entry]:
    from shapewright.data.sound import read_sound
    from shapewright.pipelines.speech_settings import SpeechSettings
    from shapewright.pipelines.transcriber import Transcriber

    # What can be refused is, before the weights are fetched.
    weights = inputs.tokenizer_location(weights)
    settings, transcriber = SpeechSettings.of(weights), None
    settings.prompt(language, translate)
    options: dict[str, Any] = {"language": language, "translate": translate}
    for file in files:
        sound = read_sound(file, settings.spectrogram.rate)
        transcriber = transcriber or Transcriber(weights, model=compiled(plan, weights))
        if is_timed:
            segments = [each._asdict() for each in transcriber.segments(sound, **options)]
            yield {"input": file, "segments": segments}
        else:
            yield {"input": file, "text": transcriber(sound, **options)}
