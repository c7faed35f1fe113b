"""The zoo's published checkpoints, and a real photo."""

from importlib.resources import files

import pytest

import shapewright as sw
from shapewright.weights.locations import weight_files

CAT = str(files("skimage") / "data" / "chelsea.png")


def checkpoint(name):
    """The address of a definition's weights, now in the cache. Skips the test when offline."""
    try:
        weight_files(sw.zoo.CHECKPOINTS[name])
    except sw.ShapewrightError as error:
        if not error.message.startswith(("cannot reach", "cannot download")):
            raise
        pytest.skip(error.message)
    return sw.zoo.CHECKPOINTS[name]
