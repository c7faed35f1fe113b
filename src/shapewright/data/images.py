"""Turns a picture into a network's input, in the way that its checkpoint was trained with."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shapewright.data.pictures import open_picture
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.plan import Plan

# In the order of Pillow's numbers, which transformers' configs use.
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Recipe:
    """Resize, cut out the centre, scale, normalise. Sizes are (height, width).

    The picture is stretched to `size` or, if it `keeps_aspect`, scaled until it just covers it.
    The fields after `std` are the ways in which the libraries that train networks differ.
    """

    size: tuple[int, int] | None = None
    keeps_aspect: bool = False
    crop: tuple[int, int] | None = None
    filter: str = "bilinear"
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    fits_inside: bool = False  # Scaled until it just fits in `size`, instead.
    longest_edge: int | None = None  # Scaled less, if it would be longer than this.
    rounds_size: bool = False  # To the nearest pixel, and not down.
    rounds_crop_down: bool = False  # Where the margins cannot be equal; otherwise to even.
    fill: tuple[int, ...] = (0,)  # Where the crop is larger than the picture.
    is_bgr: bool = False

    def fitted(self, target: tuple[int, int]) -> Recipe:
        """The same recipe for a network that takes only this size."""
        if self.crop == target:
            return self
        if self.size is None or self.crop is None:
            return replace(self, size=target, crop=target, longest_edge=None)
        margins = zip(target, self.size, self.crop, strict=True)
        height, width = (wanted * size // crop for wanted, size, crop in margins)
        return replace(self, size=(height, width), crop=target)

    def for_channels(self, count: int) -> Recipe:
        """With a mean and a deviation for each channel, where one stood for all."""
        mean, std = (each * count if len(each) == 1 else each for each in (self.mean, self.std))
        return replace(self, mean=mean, std=std)


IMAGENET = Recipe(
    (256, 256), True, (224, 224), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


def takes_images(plan: Plan) -> bool:
    shape = plan.input_shape
    return len(plan.inputs) == 1 and len(shape) == 4 and shape[1] in MODES


def read_image(path: Path, channels: int, recipe: Recipe) -> Array:
    """The picture as float32 `[1, channels, height, width]`."""
    return normalised(read_pixels(path, channels, recipe)[None], recipe)


def normalised(pixels: Array, recipe: Recipe) -> Array:
    """Bytes `[B, height, width, channels]` as float32 `[B, channels, height, width]`."""
    scaled = pixels.astype(np.float32) * recipe.scale
    scaled = (scaled - np.array(recipe.mean)) / np.array(recipe.std)
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)


def read_pixels(path: Path, channels: int, recipe: Recipe) -> Array:
    """The picture, resized, as bytes `[height, width, channels]`."""
    if not {len(recipe.mean), len(recipe.std), len(recipe.fill)} <= {1, channels}:
        message = f"the checkpoint's image settings are not for {channels} channels"
        raise ShapewrightError("E_SCHEMA", message)
    image = open_picture(path, MODES[channels])
    if recipe.size is not None:
        height, width = _scaled_size(image.height, image.width, recipe)
        image = image.resize((max(width, 1), max(height, 1)), FILTERS.index(recipe.filter))
    pixels = np.atleast_3d(np.asarray(image))
    if recipe.crop is not None:
        pixels = _centre(pixels, recipe.crop, recipe)
    return pixels[..., [2, 1, 0, 3][:channels]] if recipe.is_bgr and channels > 1 else pixels


def _scaled_size(height: int, width: int, recipe: Recipe) -> tuple[int, int]:
    """The order of the arithmetic is each library's own, since it can decide the last pixel."""
    assert recipe.size is not None
    if not recipe.keeps_aspect:
        return recipe.size
    box_height, box_width = recipe.size
    if recipe.rounds_size:
        ratio = (max if recipe.fits_inside else min)(height / box_height, width / box_width)
        return round(height / ratio), round(width / ratio)
    if recipe.fits_inside:
        scale = min(box_height / height, box_width / width)
        return int(height * scale), int(width * scale)
    short, long = sorted((height, width))
    if recipe.longest_edge and long / short * box_height > recipe.longest_edge:
        edge = recipe.longest_edge * short / long
        if round(edge) != short:
            short, long = round(edge), int(edge * long / short)
        return (long, short) if width < height else (short, long)
    if box_height * width > box_width * height:
        return box_height, box_height * width // height
    return box_width * height // width, box_width


def _centre(pixels: Array, size: tuple[int, int], recipe: Recipe) -> Array:
    kept, placed = [], []
    for extent, wanted in zip(pixels.shape, size, strict=False):
        half = (extent - wanted) / 2
        start = (
            math.floor(half) if recipe.rounds_crop_down else round(half) if half > 0 else int(half)
        )
        kept.append(slice(max(start, 0), start + wanted))
        placed.append(slice(max(-start, 0), extent - start))
    centre = np.full((*size, pixels.shape[2]), recipe.fill, np.uint8)
    centre[tuple(placed)] = pixels[tuple(kept)]
    return centre
