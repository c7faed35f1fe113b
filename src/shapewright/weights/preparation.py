"""Carries a checkpoint's preparation of its inputs over to a model that is trained from it."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.weights.locations import IfUnknown, Location, companion_json, local_safetensors
from shapewright.weights.saved import PREPARATION_KEY, SUFFIX, read_text

_IMAGE_FILES = ("config.json", "processor_config.json", "preprocessor_config.json")
_COPY_PREFIX = "shapewright.image_settings."


def image_settings(
    weights: Location, name: str, if_unknown: IfUnknown = "ignore"
) -> dict[str, Any]:
    """The JSON file `name` of the checkpoint that these weights came from, or else their own."""
    text = read_text(weights, _COPY_PREFIX + name) if _may_be_saved(weights) else None
    return companion_json(weights, name, if_unknown) if text is None else _parsed(text)


def preparation_texts(
    texts: Mapping[str, str], weights: Location | None, *, of_pictures: bool, of_outputs: bool
) -> dict[str, str]:
    """`texts` with what `weights` says. What its outputs mean is kept only with `of_outputs`."""
    kept = dict(texts)
    if weights is not None and (saved := read_text(weights, PREPARATION_KEY)):
        kept[PREPARATION_KEY] = saved
    if weights is not None and of_pictures:
        kept |= _copied_settings(weights)
    if PREPARATION_KEY in kept and not of_outputs:
        described = _parsed(kept[PREPARATION_KEY])
        kept[PREPARATION_KEY] = json.dumps({**described, "classes": [], "target": None})
    return kept


def _copied_settings(weights: Location) -> dict[str, str]:
    """Files that are absent are noted too, so that none is taken from the model's next folder."""
    try:
        files = {name: image_settings(weights, name) for name in _IMAGE_FILES}
    except ShapewrightError as error:  # Training itself does not need them.
        warnings.warn(
            f"the checkpoint's image settings are not kept: {error.message}", stacklevel=2
        )
        return {}
    texts = {_COPY_PREFIX + name: json.dumps(each) for name, each in files.items()}
    return texts if any(files.values()) else {}


def _may_be_saved(weights: Location) -> bool:
    return str(weights).endswith(SUFFIX) or local_safetensors(weights) is not None


def _parsed(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        message = f"the checkpoint has a malformed description of its data: {error}"
        raise ShapewrightError("E_SCHEMA", message) from None
