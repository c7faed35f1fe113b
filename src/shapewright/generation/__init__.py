"""Decoding step by step, with a state that is derived from the network's definition."""

from shapewright.generation.decoding import (
    DEFAULT_NEW_TOKENS,
    Feed,
    LanguageModel,
    Options,
    check_room,
    collect,
    token_input,
)
from shapewright.generation.steps import Step, derive_step, length_symbol, position_limit

__all__ = [
    "DEFAULT_NEW_TOKENS",
    "Feed",
    "LanguageModel",
    "Options",
    "Step",
    "check_room",
    "collect",
    "derive_step",
    "length_symbol",
    "position_limit",
    "token_input",
]
