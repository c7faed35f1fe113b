"""Speech to text, with Whisper."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shapewright.data.sound import read_sound, resampled
from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.generation import Session
from shapewright.importers.families.table import address_of
from shapewright.importers.loading import load
from shapewright.ir.arrays import Array
from shapewright.native import Model
from shapewright.pipelines.speech_settings import SpeechSettings
from shapewright.weights.locations import Location

Sound = Any  # The name of a file, or an array of samples.

_FRAMES_PER_POSITION = 2
_INPUTS = ("input_features", "decoder_input_ids")


class Segment(NamedTuple):
    """Words, and the seconds between which they are said."""

    start: float
    end: float
    text: str


class Transcriber:
    """Transcribes sound of any length, as transformers' greedy decoding does.

    `checkpoint` is a folder or `hf://owner/repo`. It gives the tokenizer, the settings, and the
    model unless one is given. Calls from several threads are safe.
    """

    def __init__(
        self,
        checkpoint: Location,
        *,
        model: Model | None = None,
        threads: int | None = None,
        numerics: str = "fast",
    ) -> None:
        location = address_of(checkpoint)
        if not (model is None or _is_whisper(model)):
            message = f"model must be a Model that takes {listed(_INPUTS)}"
            raise ShapewrightError("E_ARGUMENT", message, fix="load one of Whisper's checkpoints")
        self.settings, self._tokenizer = SpeechSettings.of(location), Tokenizer(location)
        self.model = model or load(location, threads=threads, numerics=numerics)
        signature = self.model.module.signature
        self._window = int(str(signature.inputs["input_features"].sizes[2]))
        self._positions = signature.ranges[str(signature.inputs["decoder_input_ids"].sizes[1])][-1]

    def __call__(
        self,
        sound: Sound,
        rate: int | None = None,
        *,
        language: str | None = None,
        translate: bool = False,
    ) -> str:
        """The words in a file, or in samples from -1 to 1 that were taken `rate` times a second.

        `language` is such as "de" or "German", or else detected. `translate` gives English.
        """
        parts = self._parts(self._samples(sound, rate), language, translate, is_timed=False)
        return self._text([token for _, _, tokens in parts for token in tokens])

    def segments(
        self,
        sound: Sound,
        rate: int | None = None,
        *,
        language: str | None = None,
        translate: bool = False,
    ) -> Iterator[Segment]:
        """The words with their times, as soon as each window has been heard."""
        parts = self._parts(self._samples(sound, rate), language, translate, is_timed=True)
        return (Segment(start, end, self._text(tokens)) for start, end, tokens in parts)

    def _parts(
        self, samples: Array, language: str | None, translate: bool, *, is_timed: bool
    ) -> Iterator[tuple[float, float, Sequence[int]]]:
        """Longer sound is heard a window at a time, each from the last whole segment's end."""
        settings, spectrogram = self.settings, self.settings.spectrogram
        spoken, task = settings.prompt(language, translate)
        if not len(samples):
            return
        frames = spectrogram(
            np.pad(samples, (0, max(self._window * spectrogram.hop - len(samples), 0)))
        )
        is_timed |= settings.is_timed or frames.shape[1] > self._window
        seconds, start = spectrogram.hop / spectrogram.rate, 0
        while start < frames.shape[1]:
            heard = frames[None, :, start : start + self._window]
            length = heard.shape[2]
            padded = np.pad(heard, ((0, 0), (0, 0), (0, self._window - length)))
            session = self.model.session({"input_features": padded})
            if settings.languages and spoken is None:
                spoken = self._language(session)
            prompt = [token for token in (settings.start, spoken, task) if token is not None]
            said = self._said(session, prompt, is_timed=is_timed)
            cuts, resumed = settings.timestamps.cuts(said, length // _FRAMES_PER_POSITION)
            for first, last, tokens in cuts:
                begins, ends = ((start + n * _FRAMES_PER_POSITION) * seconds for n in (first, last))
                yield round(begins, 3), round(ends, 3), tokens
            start += resumed * _FRAMES_PER_POSITION if resumed else length

    def _language(self, session: Session) -> int:
        (logits,) = session.feed([[self.settings.start]])
        return max(self.settings.languages.values(), key=logits.__getitem__)

    def _said(self, session: Session, prompt: list[int], *, is_timed: bool) -> list[int]:
        timestamps = self.settings.timestamps
        prompt = prompt if is_timed else [*prompt, timestamps.first - 1]
        fed = len(session.tokens[0]) if session.tokens else 0
        (said,) = session.generate(
            [prompt[fed:]],
            min(self._positions - len(prompt), self.settings.most_tokens or self._positions),
            stop_tokens=timestamps.end_of_text,
            process_logits=partial(self._restricted, len(prompt), is_timed),
        ).tolist()
        return [token for token in said if token != timestamps.end_of_text]

    def _restricted(
        self, skipped: int, is_timed: bool, rows: Sequence[Sequence[int]], logits: Array
    ) -> Array:
        said = rows[0][skipped:]
        logits[0, self.settings.suppressed] = -np.inf
        if not said:
            logits[0, self.settings.suppressed_at_first] = -np.inf
        if is_timed:
            self.settings.timestamps.restrict(said, logits[0])
        return logits

    def _text(self, tokens: Sequence[int]) -> str:
        end = self.settings.timestamps.end_of_text
        return self._tokenizer.decode([token for token in tokens if token < end]).strip()

    def _samples(self, sound: Sound, rate: int | None) -> Array:
        own = self.settings.spectrogram.rate
        if isinstance(sound, str | os.PathLike):
            if rate is not None:
                raise ShapewrightError("E_ARGUMENT", "rate is for samples; a file states its own")
            samples = read_sound(sound, own)
        else:
            given = own if rate is None else checked_number("rate", rate, int, least=1000)
            samples = resampled(_checked_samples(sound), given, own)
        if not np.isfinite(samples).all():
            raise ShapewrightError("E_DATA", "the sound has samples that are NaN or infinite")
        return samples


def _is_whisper(model: object) -> bool:
    return isinstance(model, Model) and model.module.signature.inputs.keys() == {*_INPUTS}


def _checked_samples(sound: Any) -> Array:
    try:
        samples = np.asarray(sound)
    except (TypeError, ValueError):
        samples = np.asarray(None)
    if samples.dtype.kind != "f" or samples.ndim != 1:
        given = f"{samples.dtype.name}{list(samples.shape)}"
        raise ShapewrightError(
            "E_ARGUMENT",
            f"sound must be a file's name or floats [n], not {given}",
            fix="take the mean of the channels, and divide 16-bit samples by 32768",
        )
    return samples.astype(np.float32, copy=False)
