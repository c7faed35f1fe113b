"""What a checkpoint's `generation_config.json` and `config.json` say about generating."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.generation import position_limit, sequence_of
from shapewright.generation.unimplemented import UNIMPLEMENTED_SETTINGS
from shapewright.module import Module
from shapewright.plan import Plan
from shapewright.weights import companion_json

_DRAWING = ("temperature", "top_k", "top_p", "min_p")
_OTHERS = ("repetition_penalty", "suppress_tokens", "max_new_tokens", "stop_strings")
_TOP_K = 50  # What transformers draws among, unless a checkpoint says otherwise.
_NOT_IMPLEMENTED = {
    **UNIMPLEMENTED_SETTINGS,
    "typical_p": 1,
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("begin_suppress_tokens", "top_h"), None),
}


class GenerationConfig:
    def __init__(self, location: str) -> None:
        self._location, self._config = location, _read(location, "config.json")
        # Older checkpoints have their settings among those of the network.
        self._stated = _read(location, "generation_config.json") or self._config

    def position_limit(self, network: Plan | Module) -> int:
        """The longest sequence that the network takes, and that its weights were trained for."""
        limit = position_limit(network, sequence_of(network)[1])
        trained = self._config.get("max_position_embeddings")
        return min(limit, trained) if type(trained) is int and trained > 0 else limit

    @property
    def decoder_start(self) -> int:
        """The token that an encoder-decoder's answer follows."""
        for stated in (self._stated, self._config):
            if type(token := stated.get("decoder_start_token_id")) is int:
                return token
        message = f"the config of {self._location} has no decoder_start_token_id"
        raise ShapewrightError("E_FILE", message)

    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]:
        named = tokenizer.files.special_tokens.get("eos_token")
        found = [tokenizer.id_of(named) if named else None]
        # That of `config.json` is often its class's default, and a word in this vocabulary.
        if (given := self._stated.get("eos_token_id")) is None:
            given = self._config.get("eos_token_id")
        found += given if isinstance(given, list) else [given]
        return [token for token in found if type(token) is int and token >= 0]

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options of a call: those that are `given`, and the checkpoint's for the rest."""
        stated = {key: value for key, value in self._stated.items() if value is not None}
        own = {key: stated[key] for key in _OTHERS if key in stated}
        if stated.get("do_sample"):
            own |= {"temperature": 1, "top_k": _TOP_K}
            own |= {key: stated[key] for key in _DRAWING if key in stated}
            own["top_k"] = own["top_k"] or None
        return own | dict(given)

    @property
    def ignored(self) -> str | None:
        """A warning, if the checkpoint has settings that are not implemented."""
        stated = self._stated
        names = [key for key, x in _NOT_IMPLEMENTED.items() if stated.get(key) not in (None, x, [])]
        return f"answers are made without the checkpoint's {listed(names)}" if names else None


def _read(location: str, name: str) -> dict[str, Any]:
    stated = companion_json(location, name, "warn")
    return {key: _as_integers(value) for key, value in stated.items()}


def _as_integers(value: Any) -> Any:
    """In JSON, 2.0 is the same number as 2."""
    if isinstance(value, list):
        return list(map(_as_integers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
