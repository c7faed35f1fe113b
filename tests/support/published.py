"""The zoo's published checkpoints, and a real photo."""

import re
from importlib.resources import files

import pytest

import shapewright as sw
from shapewright.weights.locations import weight_files

CAT = str(files("skimage") / "data" / "chelsea.png")


def checkpoint(name):
    return fetched(sw.zoo.CHECKPOINTS[name])


def fetched(address):
    """The address, whose weights are now in the cache. Skips the test when offline."""
    try:
        weight_files(address)
    except sw.ShapewrightError as error:
        # A mirror that lacks the model answers as if it had no files.
        if not re.match(r"cannot reach|cannot download|\S+ holds no ", error.message):
            raise
        pytest.skip(error.message)
    return address
