"""A checkpoint's `config.json`, read as the arguments of a definition."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import MAX_SIZE
from shapewright.weights.locations import Location

Arguments = dict[str, Any]

USE_FROM_TORCH = "load it with transformers, and pass the module to shapewright.from_torch"

_ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"), "gelu_tanh"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "quick_gelu": "quick_gelu",
    "relu": "relu",
}


@dataclass(frozen=True)
class Config:
    """Readers take `argument="option"`, and leave out an option that is absent or null.

    So a definition's defaults must be those of transformers' class. `within` leads the names of
    nested options.
    """

    location: Location
    options: Mapping[str, Any]
    within: str = ""

    def get(self, option: str, default: Any = None) -> Any:
        value = self.options.get(option)
        return default if value is None else value

    def defaulting(self, **defaults: Any) -> Config:
        """For a class whose defaults are not the definition's."""
        return replace(self, options={**defaults, **self.options})

    def section(self, option: str) -> Config:
        found = self._read({option: option}, lambda value: isinstance(value, dict), "an object")
        return Config(self.location, found.get(option, {}), f"{option}.")

    def sizes(self, **options: str) -> Arguments:
        return self._read(options, _is_size, "a positive integer")

    def common_sizes(self) -> Arguments:
        """Every transformer takes these names, and prefers them to those of its own family."""
        return self.sizes(
            width="hidden_size", layers="num_hidden_layers", heads="num_attention_heads"
        )

    def ids(self, **options: str) -> Arguments:
        return self._read(options, lambda value: type(value) is int, "an integer")

    def lists(self, **options: str) -> Arguments:
        return self._read(options, _are_sizes, "a list of positive integers")

    def pairs(self, **options: str) -> Arguments:
        def is_pair(value: Any) -> bool:
            return _is_size(value) or (_are_sizes(value) and len(value) == 2)

        found = self._read(options, is_pair, "a positive integer, or two")
        return {name: [size] * 2 if _is_size(size) else size for name, size in found.items()}

    def numbers(self, **options: str) -> Arguments:
        def is_positive(value: Any) -> bool:
            return type(value) in (int, float) and 0 < value <= MAX_SIZE

        return {n: float(x) for n, x in self._read(options, is_positive, "positive").items()}

    def flags(self, **options: str) -> Arguments:
        found = self._read(options, lambda value: value in (True, False), "true or false")
        return {name: bool(value) for name, value in found.items()}

    def flag(self, option: str) -> bool:
        return bool(self.flags(value=option).get("value"))

    def choice(self, option: str, meanings: Mapping[str, Any], default: str) -> Any:
        value = self.get(option, default)
        if not isinstance(value, str) or value not in meanings:
            raise self.unimplemented(option, f"only {listed(meanings)} are")
        return meanings[value]

    def activation(self, option: str, default: str) -> Arguments:
        return {"activation": self.choice(option, _ACTIVATIONS, default)}

    def require(self, **neutral: Any) -> None:
        """Refuse these options, unless they have the value that changes nothing."""
        for option, value in neutral.items():
            if self.get(option, value) != value:
                raise self.unimplemented(option)

    def unimplemented(self, option: str, more: str = "") -> ShapewrightError:
        message = f"{self._stated(option)}, which is not implemented" + (more and f"; {more}")
        return ShapewrightError("E_UNSUPPORTED", message, fix=USE_FROM_TORCH)

    def malformed(self, option: str, wanted: str) -> ShapewrightError:
        return ShapewrightError("E_SCHEMA", f"{self._stated(option)}, but it must be {wanted}")

    def _stated(self, option: str) -> str:
        value = json.dumps(self.options.get(option))
        return (
            f"the config of {os.fspath(self.location)} sets {self.within}{option} to {value:.100}"
        )

    def _read(
        self, options: Mapping[str, str], fits: Callable[[Any], bool], wanted: str
    ) -> Arguments:
        for option in options.values():
            if self.get(option) is not None and not fits(self.get(option)):
                raise self.malformed(option, wanted)
        return {name: self.get(key) for name, key in options.items() if self.get(key) is not None}


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 < value <= MAX_SIZE


def _are_sizes(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_size, value))
