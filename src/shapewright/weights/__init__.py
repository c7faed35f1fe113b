"""Checkpoints: from a file, the Hugging Face Hub or a mapping to the state of a plan."""

from shapewright.weights.files import read_checkpoint, widen
from shapewright.weights.loading import load_into, load_state
from shapewright.weights.locations import companion, companion_json

__all__ = ["companion", "companion_json", "load_into", "load_state", "read_checkpoint", "widen"]
