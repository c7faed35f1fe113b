"""Training data in a folder of pictures."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapewright.data import images
from shapewright.data.names import shown
from shapewright.data.preparation import Preparation
from shapewright.data.sources.source import Reading, Source
from shapewright.data.streams import Rows, Stream
from shapewright.diagnostics import ShapewrightError, counted
from shapewright.diagnostics.extras import import_extra
from shapewright.ir.arrays import Array
from shapewright.plan import Plan, format_shape

_SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")


class PictureFolder(Source):
    """A folder with a folder of images for each class."""

    options = ("augment",)

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path)
        if reading.target:
            raise self.fault("a folder's classes are its folders", "leave out --target")
        if reading.ignored:
            raise self.fault("a folder has no columns or arrays", "leave out --ignore")
        self._pillow = import_extra("PIL.Image", "images", "training on images")
        kinds = self._pillow.registered_extensions()
        readable = {suffix for suffix, kind in kinds.items() if kind in self._pillow.OPEN}
        found = sorted(
            (tuple(unicodedata.normalize("NFC", part) for part in parts), file)
            for file in visible_files(path)
            if (parts := file.relative_to(path).parts)
        )
        kept = [(p, file) for p, file in found if p[1:] and file.suffix.lower() in readable]
        if not kept:
            problem = "there are no images in folders inside it"
            raise self.fault(
                problem, f"keep each class in a folder, as in {path / 'cat' / '1.png'}"
            )
        self._files = [file for _, file in kept]
        if others := sorted({file for _, file in found} - set(self._files)):
            what = f"{counted(len(others), 'file')}, such as {others[0]}"
            self.notes.append(f"left out {what}: not an image in a class's folder")
        if reading.needs_target and all(p[2:] and p[0].lower() in _SPLITS for p, _ in kept):
            classes = sorted({parts[0] for parts, _ in kept})
            self.notes.append(
                f"the classes are {shown(classes)}; if those are parts of the data, "
                "give one as --data and another as --validation-data"
            )
        self.count = len(kept)
        self.target_name = "class"
        self.target = np.array([parts[0] for parts, _ in kept]) if reading.needs_target else None
        self.was_grey = False  # To the model that is trained further.
        self._pixels: Rows | None = None

    def input_row(self) -> tuple[str, Sequence[int]]:
        first = self._files[0]
        is_grey = self._has_grey_mode(first) and (
            self.was_grey or not any(map(self._has_colour, self._files))
        )
        return "float32", [1 if is_grey else 3, *_as_rgb(first).shape[:2]]

    def fit(self, plan: Plan, rows: Array, known: Preparation) -> Preparation:
        if not images.takes_images(plan):
            problem = f"the network takes {format_shape(plan.input_shape)}, and not images"
            raise self.fault(problem, "its input must be [B, C, H, W], with 1, 3 or 4 channels")
        _, channels, height, width = plan.input_shape
        recipe = known.image or images.Recipe(keeps_aspect=True)
        if isinstance(height, int) and isinstance(width, int):
            recipe = recipe.fitted((height, width))
        elif recipe.size is None:
            first_height, first_width, _ = _as_rgb(self._files[0]).shape
            recipe = recipe.fitted((first_height, first_width))
        elif recipe.keeps_aspect and recipe.crop is None:  # A batch has one size.
            recipe = recipe.fitted(recipe.size)
        pixels = self._read(int(channels), recipe)
        if not known.image:
            mean, std = _moments(pixels, rows)
            recipe = replace(recipe, mean=mean, std=std)
        return Preparation(image=recipe.for_channels(int(channels)))

    def inputs(self, plan: Plan, preparation: Preparation) -> list[Rows]:
        assert preparation.image is not None
        return [self._read(len(preparation.image.mean), preparation.image)]

    def place(self, row: int) -> str:
        return str(self._files[row])

    def _has_grey_mode(self, path: Path) -> bool:
        try:
            with self._pillow.open(path) as file:
                return bool(self._pillow.getmodebase(file.mode) == "L")
        except Exception:  # Decoding it reports that.
            return False

    def _has_colour(self, path: Path) -> bool:
        if self._has_grey_mode(path):
            return False
        pixels = _as_rgb(path)
        return bool((pixels != pixels[..., :1]).any())

    def _read(self, channels: int, recipe: images.Recipe) -> Rows:
        def decode(rows: Array) -> Array:
            return np.stack([images.read_pixels(self._files[at], channels, recipe) for at in rows])

        if self._pixels is None:
            self._pixels = Stream.of(self.count, decode).held_if_small()
        return self._pixels


def visible_files(folder: Path) -> list[Path]:
    """Links are followed to a class's folder but no further, so that they cannot form a loop."""
    try:
        entries = list(folder.iterdir())
        files = [file for entry in entries for file in (entry, *entry.rglob("*")) if file.is_file()]
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {folder}: {error.strerror}") from None
    hidden = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
    return [f for f in files if not any(p.startswith(hidden) for p in f.relative_to(folder).parts)]


def _as_rgb(path: Path) -> Array:
    return images.read_pixels(path, 3, images.Recipe())


def _moments(pixels: Rows, rows: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and deviation on a scale of 0..1, from sums that are exact."""
    sums = np.zeros((2, pixels.shape[-1]), np.int64)
    levels = np.arange(256)
    for _, block in Stream.of(len(rows), lambda part: pixels[rows[part]]).blocks():
        for channel in range(pixels.shape[-1]):
            counts = np.bincount(block[..., channel].ravel(), minlength=len(levels))
            sums[:, channel] += counts @ levels, counts @ levels**2
    mean, square = sums / (len(rows) * math.prod(pixels.shape[1:3]))
    std = np.sqrt(np.maximum(square - mean * mean, 0))
    return tuple((mean / 255).tolist()), tuple(np.where(std > 0, std / 255, 1.0).tolist())
