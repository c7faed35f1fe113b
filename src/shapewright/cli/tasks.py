"""`run` on texts and sound, for a network that takes the inputs of a transformers class."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from shapewright.cli import inputs, results
from shapewright.cli.texts import Compile, Entry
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


def report(entries: Iterator[Entry], *, has_titles: bool, as_json: bool) -> None:
    if as_json:
        print(json.dumps(list(entries), default=lambda array: array.tolist()))
        return
    for entry in entries:
        if has_titles:
            title = entry["input"]
            print(f"{title if isinstance(title, str) else ' | '.join(title)}:")
        print(_formatted(entry), flush=True)


def _formatted(entry: Entry) -> str:
    match entry:
        case {"top": classes}:
            return results.format_classes(classes)
        case {"blanks": blanks}:
            return "\n\n".join(map(results.format_classes, blanks))
        case {"entities": found}:
            lines = ("{probability:6.1%}  {name}  {text}".format_map(each) for each in found)
            return "\n".join(lines) or "no entities"
        case {"answer": answer}:
            return "{probability:6.1%}  {text}".format_map(answer)
        case {"score": score}:
            return f"score: {score:.6g}"
        case {"segments": segments}:
            return "\n".join("{start:8.2f} {end:8.2f}  {text}".format_map(x) for x in segments)
        case {"text": text}:
            return str(text)
    return results.format_arrays(entry["outputs"])
