"""A GGUF file, as the checkpoint that it was made from: its config, tokenizer and settings."""

from __future__ import annotations

from typing import Any

from shapewright.weights.gguf import config, tokenizer
from shapewright.weights.gguf.header import read_header
from shapewright.weights.locations import Location

_DOCUMENTS = {
    "config.json": config.network,
    "generation_config.json": config.generation,
    "tokenizer.json": tokenizer.pipeline,
    "tokenizer_config.json": tokenizer.settings,
}


def document(location: Location, name: str) -> dict[str, Any]:
    """What a checkpoint's folder would have in this JSON file; empty if it has none."""
    return _DOCUMENTS[name](read_header(location)) if name in _DOCUMENTS else {}
