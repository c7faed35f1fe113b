import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from shapewright import ShapewrightError
from shapewright.data.images import Recipe, read_pixels

GREYS = np.array([[0, 51], [204, 255]])
ORIENTATION, X_RESOLUTION = 274, 282


def read(image, path, channels=3, **options):
    image.save(path, **options)
    return read_pixels(path, channels, Recipe())


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("bits.png", Image.new("1", (2, 2), 1), (255, 255, 255)),
        ("grey.png", Image.new("L", (2, 2), 51), (51, 51, 51)),
        ("clear.png", Image.new("RGBA", (2, 2), (9, 9, 9, 0)), (255, 255, 255)),
        ("veiled.png", Image.new("LA", (2, 2), (0, 51)), (204, 204, 204)),
        ("palette.gif", Image.new("RGB", (2, 2), (0, 51, 255)).quantize(), (0, 51, 255)),
        ("palette.tiff", Image.new("RGB", (2, 2), "red").quantize().convert("PA"), (255, 0, 0)),
        ("print.tiff", Image.new("CMYK", (2, 2), (255, 0, 0, 0)), (0, 255, 255)),
        ("video.jpg", Image.new("YCbCr", (2, 2), (51, 128, 128)), (51, 51, 51)),
        ("lab.tiff", Image.new("RGB", (2, 2), (90, 120, 150)).convert("LAB"), (90, 120, 150)),
    ],
)
def test_modes(name, image, colour, tmp_path):
    slack = 1 if image.mode == "LAB" else 0  # Its own rounding to bytes.
    np.testing.assert_allclose(read(image, tmp_path / name)[0, 0], colour, atol=slack)
    grey = Image.new("RGB", (1, 1), colour).convert("L").getpixel((0, 0))
    np.testing.assert_allclose(read(image, tmp_path / name, 1)[0, 0], grey, atol=slack)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", (GREYS * 257).astype("<u2")),
        ("a.tiff", (GREYS * 257).astype("<u2")),
        ("a.tiff", (GREYS * 257).astype(">u2")),
        ("a.pgm", (GREYS * 257).astype(np.int32)),
        ("a.tiff", (GREYS * 257).astype(np.int32)),
        ("a.tiff", GREYS.astype(np.int32)),
        ("a.tiff", GREYS.astype(np.float32)),
        ("a.tiff", (GREYS / 255).astype(np.float32)),
    ],
)
def test_deep_greys(name, values, tmp_path):
    np.testing.assert_array_equal(read(Image.fromarray(values), tmp_path / name, 1)[..., 0], GREYS)


def test_16_bits_that_are_dark_inverted_or_transparent(tmp_path):
    image = Image.fromarray((GREYS * 257).astype(np.uint16))
    assert not read(Image.fromarray(GREYS.astype(np.uint16)), tmp_path / "a.png").any()
    inverted = read(image, tmp_path / "a.tiff", 1, tiffinfo={262: 0})
    np.testing.assert_array_equal(inverted[..., 0], 255 - GREYS)
    assert read(image, tmp_path / "a.png", 1, transparency=0).ravel().tolist() == [
        255,
        51,
        204,
        255,
    ]


@pytest.mark.parametrize("value", [-1, 1000, 2**20, 1.5, np.nan, np.inf])
def test_values_that_do_not_show_what_white_is(value, tmp_path):
    values = np.array([[0, value]], np.int32 if isinstance(value, int) else np.float32)
    with pytest.raises(ShapewrightError, match="does not say which is white"):
        read(Image.fromarray(values), tmp_path / "a.tiff")


def test_a_plain_grey_tiff_on_its_side(tmp_path):
    values = np.arange(6, dtype=np.uint8).reshape(2, 3)
    turned = read(Image.fromarray(values), tmp_path / "a.tiff", 1, tiffinfo={ORIENTATION: 6})
    np.testing.assert_array_equal(turned[..., 0], np.rot90(values, -1))


@pytest.mark.parametrize(
    ("mode", "tags", "old", "new"),
    [
        ("L", {339: 2}, b"", b""),
        ("RGB", {284: 2}, struct.pack("<3H", 8, 8, 8), struct.pack("<3H", 16, 16, 16)),
    ],
    ids=["signed bytes", "planes of 16 bits"],
)
def test_tiffs_that_pillow_misreads_are_refused(mode, tags, old, new, tmp_path):
    Image.new(mode, (2, 2), "white").save(path := tmp_path / "a.tiff", tiffinfo=tags)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ShapewrightError, match="Pillow misreads"):
        read_pixels(path, 3, Recipe())


def faulty_exif(orientation):
    """Its XResolution is text."""
    turn = struct.pack("<HHII", ORIENTATION, 3, 1, orientation)
    resolution = struct.pack("<HHI4s", X_RESOLUTION, 2, 4, b"abc")
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turn + resolution + bytes(4)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
def test_a_photo_is_turned_as_its_camera_says(orientation, suffix, tmp_path):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[ORIENTATION] = orientation
    image = Image.fromarray(np.arange(0, 240, 10, np.uint8).reshape(2, 4, 3))
    turned = read(image, path, exif=exif)
    with Image.open(path) as file:
        np.testing.assert_array_equal(turned, ImageOps.exif_transpose(file))
    if suffix != "tiff":
        np.testing.assert_array_equal(read(image, path, exif=faulty_exif(orientation)), turned)
        assert read(image, path, exif=b"Exif\0\0nonsense").shape == (2, 4, 3)
