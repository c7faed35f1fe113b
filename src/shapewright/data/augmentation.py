"""Varies pictures in training. A picture's changes follow from a key alone, so runs can resume."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from shapewright.ir.arrays import Array

KINDS = FLIP, CROP, COLOUR = "flip", "crop", "colour"

_LEAST_SIDE = 0.75  # Of a crop, as a fraction of the picture's.
_COLOUR_CHANGE = 0.25
_OWN_STREAM = int.from_bytes(b"vary")


def augmented(pixels: Array, kinds: Collection[str], key: Sequence[int]) -> Array:
    """A picture of bytes `[height, width, channels]`, changed in the ways that `kinds` names."""
    from PIL import Image, ImageEnhance

    # NumPy keeps a generator's raw bits the same from release to release.
    draws = np.random.PCG64([_OWN_STREAM, *key]).random_raw(8) / 2.0**64
    flip, wide, high, left, top, *strengths = draws.tolist()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if CROP in kinds:
        spare_x, spare_y = (
            side * (1 - _LEAST_SIDE) * share
            for side, share in zip(image.size, (wide, high), strict=True)
        )
        right, bottom = image.width - spare_x * (1 - left), image.height - spare_y * (1 - top)
        box = (spare_x * left, spare_y * top, right, bottom)
        image = image.resize(image.size, Image.Resampling.BILINEAR, box)
    if FLIP in kinds and flip < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if COLOUR in kinds:
        enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
        for enhancer, strength in zip(enhancers, strengths, strict=True):
            image = enhancer(image).enhance(1 + _COLOUR_CHANGE * (2 * strength - 1))
    return np.atleast_3d(np.asarray(image))
