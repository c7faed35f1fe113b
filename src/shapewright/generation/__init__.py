"""Decoding step by step, with KV caches and states that are derived from the network's IR."""

from shapewright.generation.decoding import (
    DEFAULT_NEW_TOKENS,
    Feed,
    LanguageModel,
    Options,
    check_room,
    collect,
    sequence_of,
)
from shapewright.generation.sampling import Sampler
from shapewright.generation.steps import Step, derive_step, length_symbol, position_limit

__all__ = [
    "DEFAULT_NEW_TOKENS",
    "Feed",
    "LanguageModel",
    "Options",
    "Sampler",
    "Step",
    "check_room",
    "collect",
    "derive_step",
    "length_symbol",
    "position_limit",
    "sequence_of",
]
