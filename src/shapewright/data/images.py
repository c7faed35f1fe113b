"""Turns a picture into a network's input, in the way that its checkpoint was trained with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.ir.arrays import Array
from shapewright.plan import Plan
from shapewright.weights import companion_json

# In the order of Pillow's numbers, which transformers' configs use.
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Recipe:
    """Resize, cut out the centre, scale, normalise. Sizes are (height, width).

    The picture is stretched to `size` or, if it `keeps_aspect`, scaled until it just covers it.
    """

    size: tuple[int, int] | None = None
    keeps_aspect: bool = False
    crop: tuple[int, int] | None = None
    filter: str = "bilinear"
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def fitted(self, target: tuple[int, int]) -> Recipe:
        """The same recipe for a network that takes only this size."""
        if self.size is None or self.crop is None:
            return replace(self, size=target, crop=target)
        margins = zip(target, self.size, self.crop, strict=True)
        height, width = (wanted * size // crop for wanted, size, crop in margins)
        return replace(self, size=(height, width), crop=target)


IMAGENET = Recipe(
    (256, 256), True, (224, 224), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


def takes_images(plan: Plan) -> bool:
    shape = plan.input_shape
    return len(plan.inputs) == 1 and len(shape) == 4 and shape[1] in MODES


def recipe_of(weights: str) -> Recipe | None:
    """What timm's or transformers' config beside a checkpoint prescribes, if there is one."""
    config = companion_json(weights, "config.json")
    timm = config.get("pretrained_cfg", config if "input_size" in config else None)
    processor = None if timm else companion_json(weights, "preprocessor_config.json")
    try:
        recipe = _from_timm(timm) if timm else _from_transformers(processor) if processor else None
        if recipe and (recipe.filter not in FILTERS or not all(recipe.std)):
            raise ValueError(f"the filter {recipe.filter} or the deviation {recipe.std}")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        message = f"the image settings beside {weights} are malformed: {error!r}"
        raise ShapewrightError("E_SCHEMA", message) from None
    return recipe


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
    pillow = import_extra("PIL.Image", "images", f"reading {path.name} as an image")
    if not {len(recipe.mean), len(recipe.std)} <= {1, channels}:
        message = f"the checkpoint's image settings are not for {channels} channels"
        raise ShapewrightError("E_SCHEMA", message)
    try:
        with pillow.open(path) as file:
            image = _resized(_upright(file, MODES[channels]), recipe)
    except pillow.UnidentifiedImageError:
        message = f"{path} is not an image, or is in a format that Pillow cannot read"
        raise ShapewrightError("E_FILE", message, fix="give a PNG, JPEG, .npy or .npz") from None
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        raise ShapewrightError("E_FILE", f"cannot read the image {path}: {error}") from None
    return np.atleast_3d(np.asarray(image))


def _upright(image: Any, mode: str) -> Any:
    """As a viewer shows it: turned as the camera says, 8 bits deep, and on white."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _resized(image: Any, recipe: Recipe) -> Any:
    if recipe.size is not None:
        height, width = recipe.size
        if recipe.keeps_aspect and height * image.width > width * image.height:
            width = height * image.width // image.height
        elif recipe.keeps_aspect:
            height = width * image.height // image.width
        image = image.resize((width, height), FILTERS.index(recipe.filter))
    if recipe.crop is not None:
        height, width = recipe.crop
        top, left = round((image.height - height) / 2), round((image.width - width) / 2)
        image = image.crop((left, top, left + width, top + height))
    return image


def _from_timm(config: Mapping[str, Any]) -> Recipe:
    crop = _pair(config["input_size"][1:])
    share = config.get("crop_pct") or 0.875
    return Recipe(
        size=_pair([extent / share for extent in crop]),
        keeps_aspect=config.get("crop_mode") != "squash",
        crop=crop,
        filter=config.get("interpolation", "bicubic"),
        mean=_numbers(config.get("mean", IMAGENET.mean)),
        std=_numbers(config.get("std", IMAGENET.std)),
    )


def _from_transformers(config: Mapping[str, Any]) -> Recipe:
    stated = config.get("size") if config.get("do_resize", True) else None
    size = _pair(stated) if stated else None
    crop = _pair(config["crop_size"]) if config.get("do_center_crop") else None
    if size and (share := config.get("crop_pct")):
        size, crop = _pair([extent / share for extent in size]), size
    is_shortest_edge = "shortest_edge" in stated if isinstance(stated, dict) else crop is not None
    normalises = config.get("do_normalize", True)
    return Recipe(
        size=size,
        keeps_aspect=is_shortest_edge,
        crop=crop,
        filter=FILTERS[config.get("resample", 2)],
        scale=float(config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1),
        mean=_numbers(config.get("image_mean", 0.5) if normalises else 0),
        std=_numbers(config.get("image_std", 0.5) if normalises else 1),
    )


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size["height"], size["width"]]
    height, width = size if isinstance(size, list) else (size, size)
    return int(height), int(width)


def _numbers(value: Any) -> tuple[float, ...]:
    return tuple(map(float, value if isinstance(value, list | tuple) else [value]))
