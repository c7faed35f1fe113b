"""Tells a checkpoint that its config describes from a saved model, which describes itself."""

from __future__ import annotations

import os

from shapewright.weights.files import PLAN_KEY, read_metadata
from shapewright.weights.locations import local_safetensors, locate
from shapewright.weights.saved import FORMAT_KEY


def has_config(location: object) -> bool:
    """Whether this is a folder, here or on the Hub, with a `config.json` and no saved model."""
    if not isinstance(location, str | os.PathLike):
        return False
    folder, name = locate(location)
    if name is not None or not folder.find("config.json"):
        return False
    own = local_safetensors(location)
    return own is None or not read_metadata(own).keys() & {FORMAT_KEY, PLAN_KEY}
