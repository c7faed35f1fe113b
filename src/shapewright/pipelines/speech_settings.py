"""What a Whisper checkpoint says about its spectrogram and its special tokens."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shapewright.data.sound import LogMel
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.generation.unimplemented import UNIMPLEMENTED_SETTINGS
from shapewright.importers.families.config import Config
from shapewright.ir.arrays import Array
from shapewright.pipelines.languages import language_code
from shapewright.pipelines.timestamps import Timestamps
from shapewright.weights import companion_json

_NOT_IMPLEMENTED = {
    **UNIMPLEMENTED_SETTINGS,
    "repetition_penalty": 1,
    **dict.fromkeys(("condition_on_prev_tokens", "do_sample"), False),
    **{f"{measure}_threshold": None for measure in ("compression_ratio", "logprob", "no_speech")},
}
# Beside a `generation_config.json`, any other setting in `config.json` is stale.
_OF_THE_NETWORK = (
    *("vocab_size", "num_mel_bins"),
    *("decoder_start_token_id", "eos_token_id", "forced_decoder_ids"),
)


class Prompt(NamedTuple):
    """The tokens that follow the start. Without a `language`, it is to be detected."""

    language: int | None = None
    task: int | None = None


@dataclass(frozen=True)
class SpeechSettings:
    """A model for English alone has no `languages` and no `tasks`.

    A tuned checkpoint has a `stated` prompt, or in the older way a `forced` one.
    """

    spectrogram: LogMel
    start: int
    timestamps: Timestamps
    languages: Mapping[str, int]
    tasks: Mapping[str, int]
    stated: Prompt
    forced: Prompt
    suppressed: Array
    suppressed_at_first: Array
    most_tokens: int | None
    is_timed: bool

    @staticmethod
    def of(location: str) -> SpeechSettings:
        model = companion_json(location, "config.json")
        if model.get("model_type") != "whisper":
            raise ShapewrightError("E_UNSUPPORTED", f"{location} is not a checkpoint of Whisper")
        config = Config(location, model)
        if own := companion_json(location, "generation_config.json", "warn"):
            stated = {name: x for name, x in own.items() if x is not None}
            config = Config(location, {name: model.get(name) for name in _OF_THE_NETWORK} | stated)
        try:
            config.require(**_NOT_IMPLEMENTED)
        except ShapewrightError as error:
            raise error.replace(fix="remove it from a copy, to decode greedily") from None
        ids = _Ids(config, config.sizes(count="vocab_size").get("count", 51865))
        languages, tasks = {}, {}
        if config.get("is_multilingual", True):
            languages = {language_code(name): n for name, n in ids.by_name("lang_to_id").items()}
            tasks = ids.by_name("task_to_id")
        latest = config.ids(latest="max_initial_timestamp_index").get("latest")
        most = config.sizes(most="max_length") | config.sizes(most="max_new_tokens")
        return SpeechSettings(
            _spectrogram(location, config),
            ids.one("decoder_start_token_id"),
            Timestamps(ids.one("no_timestamps_token_id") + 1, ids.one("eos_token_id"), latest),
            languages,
            tasks,
            Prompt(_named(config, "language", languages), _named(config, "task", tasks)),
            _forced_prompt(config, languages, tasks),
            ids.several("suppress_tokens"),
            ids.several("begin_suppress_tokens"),
            most.get("most"),
            config.flag("return_timestamps"),
        )

    def prompt(self, language: str | None, translate: bool) -> Prompt:
        code = None if language is None else language_code(language)
        if not self.languages:
            if translate or code not in (None, "en"):
                raise ShapewrightError("E_ARGUMENT", "this checkpoint knows only English")
            return Prompt()
        if code is not None and code not in self.languages:
            message = f"this checkpoint has no language {language!r:.60}"
            raise ShapewrightError("E_ARGUMENT", message, fix=f"it has {listed(self.languages)}")
        spoken = self.stated.language if code is None else self.languages[code]
        task = self.tasks.get("translate") if translate else self.stated.task
        if task is not None:
            return Prompt(spoken, task)
        return self.forced if spoken is None else Prompt(spoken, self.tasks.get("transcribe"))


@dataclass(frozen=True)
class _Ids:
    """Reads tokens, which must be among the model's `count`."""

    config: Config
    count: int

    def one(self, option: str) -> int:
        value = self.config.get(option)
        (token,) = self._checked(
            option, value[:1] if isinstance(value, list) and value else [value]
        )
        return token

    def several(self, option: str) -> Array:
        return np.array(self._checked(option, self.config.get(option, [])), np.intp)

    def by_name(self, option: str) -> dict[str, int]:
        named = self.config.section(option).options
        return dict(zip(named, self._checked(option, list(named.values())), strict=True))

    def _checked(self, option: str, tokens: Any) -> list[int]:
        if isinstance(tokens, list) and all(type(n) is int and 0 <= n < self.count for n in tokens):
            return tokens
        error = self.config.malformed(option, f"made of ids below {self.count}")
        raise error.replace(
            fix="copy generation_config.json from the Whisper that it was tuned from"
        )


def _named(config: Config, option: str, tokens: Mapping[str, int]) -> int | None:
    if not (tokens and config.get(option)):
        return None
    if (token := tokens.get(language_code(config.get(option)))) is None:
        raise config.malformed(option, f"one of {listed(tokens)}")
    return token


def _forced_prompt(
    config: Config, languages: Mapping[str, int], tasks: Mapping[str, int]
) -> Prompt:
    forced = config.get("forced_decoder_ids", [])
    if not (isinstance(forced, list) and all(isinstance(x, list) and len(x) == 2 for x in forced)):
        raise config.malformed("forced_decoder_ids", "pairs of a position and an id")
    tokens = [token for _, token in forced]
    return Prompt(*(next((n for n in x.values() if n in tokens), None) for x in (languages, tasks)))


def _spectrogram(location: str, model: Config) -> LogMel:
    processor = Config(location, companion_json(location, "processor_config.json"))
    stated = processor.section("feature_extractor").options
    config = Config(
        location, stated or companion_json(location, "preprocessor_config.json", "warn")
    )
    config.require(dither=0, padding_value=0, padding_side="right", do_normalize=False)
    sizes = config.sizes(rate="sampling_rate", window="n_fft", hop="hop_length")
    return LogMel(**sizes, **model.sizes(bands="num_mel_bins"))
