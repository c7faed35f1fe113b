"""Decoding step by step, with KV caches and states that are derived from the network's IR."""

from shapewright.generation.batches import Sequences
from shapewright.generation.decoding import LanguageModel, check_room, sequence_of
from shapewright.generation.sampling import Sampler
from shapewright.generation.sessions import DEFAULT_NEW_TOKENS, Options, SamplingOptions, Session
from shapewright.generation.steps import Step, derive_step, length_symbol, position_limit

__all__ = [
    "DEFAULT_NEW_TOKENS",
    "LanguageModel",
    "Options",
    "Sampler",
    "SamplingOptions",
    "Sequences",
    "Session",
    "Step",
    "check_room",
    "derive_step",
    "length_symbol",
    "position_limit",
    "sequence_of",
]
