"""Decodes a picture as a viewer shows it: upright, 8 bits deep, and on white."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.ir.arrays import Array

_BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION = 258, 262, 274  # Tags of TIFF and EXIF.
_COMPRESSION, _PLANES, _SAMPLE_FORMAT = 259, 284, 339
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def open_picture(path: Path, mode: str) -> Any:
    """A Pillow image in that mode."""
    pillow = import_extra("PIL.Image", "images", f"reading {path.name} as an image")
    try:
        # Given a name, Pillow maps a plain TIFF with its turned size, which scrambles the rows.
        with path.open("rb") as stream, pillow.open(stream) as file:
            file.load()  # This turns a TIFF, and takes its tag away.
            _refuse_misread(file, path)
            image = _in_bytes(file, path) if file.mode[0] in "IF" else file
            if turn := _turn_of(file):
                image = image.transpose(pillow.Transpose[turn])
            if image.mode == "LAB":  # Pillow converts it to nothing else.
                image = image.convert("RGB")
            if image.has_transparency_data and mode != "RGBA":
                white = pillow.new("RGBA", image.size, "white")
                image = pillow.alpha_composite(white, image.convert("RGBA"))
            return image.convert(mode)
    except ShapewrightError:
        raise
    except pillow.UnidentifiedImageError:
        message = f"{path} is not an image, or is in a format that Pillow cannot read"
        raise ShapewrightError("E_FILE", message, fix="give a PNG, JPEG, .npy or .npz") from None
    except Exception as error:  # Each format's decoder fails in its own way.
        raise ShapewrightError("E_FILE", f"cannot read the image {path}: {error}") from None


def _refuse_misread(file: Any, path: Path) -> None:
    """Pillow takes the samples of two kinds of TIFF for unsigned bytes."""
    tags = getattr(file, "tag_v2", {})
    is_in_plain_planes = tags.get(_PLANES) == 2 and tags.get(_COMPRESSION, 1) == 1
    if is_in_plain_planes and len(file.getbands()) > 1 and tags.get(_BITS_PER_SAMPLE, (1,))[0] > 8:
        problem = "16-bit colours in separate planes"
    elif file.mode == "L" and tags.get(_SAMPLE_FORMAT) == (2,) and file.getextrema()[1] > 127:
        problem = "negative values"
    else:
        return
    message = f"{path} has {problem}, which Pillow misreads"
    raise ShapewrightError("E_FILE", message, fix="save it as a PNG")


def _turn_of(file: Any) -> str | None:
    """Pillow's `exif_transpose` also writes the other tags back, and fails on a faulty one."""
    try:
        return _TURNS.get(file.getexif().get(_ORIENTATION))
    except (SyntaxError, ValueError):  # Viewers ignore EXIF data that they cannot parse.
        return None


def _in_bytes(file: Any, path: Path) -> Any:
    """Grey values of more than 8 bits, which Pillow would clip and not scale."""
    from PIL import Image

    values, tags = np.asarray(file), getattr(file, "tag_v2", {})
    if file.mode.startswith("I;16") or (file.mode == "I" and file.format in ("PNG", "PPM")):
        white = 2 ** tags.get(_BITS_PER_SAMPLE, (16,))[0] - 1
    else:
        white = _evident_white(values, path)
    scaled = np.rint(values * 255) if white == 1 else values // ((white + 1) // 256)
    grey = scaled.astype(np.uint8)
    image = Image.fromarray(255 - grey if tags.get(_PHOTOMETRIC) == 0 else grey)
    if (clear := file.info.get("transparency")) is not None:
        image.putalpha(Image.fromarray(values != clear))
    return image


def _evident_white(values: Array, path: Path) -> int:
    """Floats and 32-bit integers have no fixed value for white, so the values must show it."""
    low, high = values.min(), values.max()
    if low >= 0:
        if values.dtype.kind == "f" and high <= 1:
            return 1
        if high <= 255 and (high > 127 or not (values % 1).any()):
            return 255
        if 32767 < high <= 65535:
            return 65535
    raise ShapewrightError(
        "E_FILE",
        f"{path} has values from {low:g} to {high:g}, and does not say which is white",
        fix="save it with 8 or 16 bits, or give the network's input in a .npy file",
    )
