"""We give the pixels that transformers and timm give, or refuse and name the processor."""

import json

import numpy as np
import pytest
import transformers
from PIL import Image
from safetensors.numpy import save_file
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from shapewright import ShapewrightError
from shapewright.data import Preparation
from shapewright.data.images import Recipe, read_image
from shapewright.data.processors import PROCESSORS, recipe_of

SUFFIX = "ImageProcessorPil"
NAMES = sorted(name.removesuffix(SUFFIX) for name in dir(transformers) if name.endswith(SUFFIX))
SUPPORTED = [name for name in NAMES if name in PROCESSORS]
SMALL = {"size": 32, "crop_size": 28}
VARIANTS = [
    SMALL,
    {"size": 384, "crop_size": 384},
    {"size": 30, "max_size": 41, "crop_size": 25},
    {"size": [30, 41], "crop_size": [25, 28]},
    {"size": {"height": 32, "width": 32}, "crop_size": 37, "do_center_crop": True},
    {"size": {"shortest_edge": 33}, "do_center_crop": False, "crop_pct": 0.8},
    {"size": {"shortest_edge": 33, "longest_edge": 44}, "do_center_crop": False},
    {"size": {"max_height": 31, "max_width": 40}, "do_center_crop": False},
    {"size": {"longest_edge": 40}},
    {"do_resize": False, "do_center_crop": True, "crop_size": {"height": 50, "width": 20}},
    SMALL | {"default_to_square": True, "resample": 0, "do_normalize": False},
    SMALL | {"default_to_square": False, "resample": 1, "do_rescale": False},
    SMALL | {"rescale_factor": 1 / 127.5, "rescale_offset": True, "do_flip_channel_order": False},
    SMALL | {"do_normalize": True, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]},
    SMALL | {"include_top": False, "do_flip_channel_order": True, "do_center_crop": None},
    SMALL | {"do_pad": True},
    SMALL | {"do_pad": True, "pad_size": {"height": 99, "width": 99}, "size_divisor": 7},
    SMALL | {"keep_aspect_ratio": True, "ensure_multiple_of": 14, "use_square_size": True},
]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for height, width in [(45, 70), (83, 39), (47, 47)]:
        noise = generator.integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(noise).save(folder / f"{height}.png")
    return sorted(folder.iterdir())


def recipe_from(folder, files):
    for name, config in files.items():
        (folder / name).write_text(json.dumps(config))
    return recipe_of(str(folder))


def pixels_of(processor, path):
    with Image.open(path) as image:
        return np.asarray(processor(image)["pixel_values"], np.float32)


def assert_same(recipe, path, expected, note=""):
    actual = read_image(path, 3, recipe)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=note, strict=True)


def load(name, folder, config):
    config = config | {"image_processor_type": f"{name}ImageProcessor", "apply_ocr": False}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return getattr(transformers, name + SUFFIX).from_pretrained(folder)


@pytest.mark.parametrize("name", SUPPORTED)
def test_default_settings_left_out_and_saved(name, pictures, tmp_path):
    processor = load(name, tmp_path, {})
    recipe = recipe_of(str(tmp_path))
    assert_same(recipe, pictures[0], pixels_of(processor, pictures[0]))
    processor.save_pretrained(tmp_path)
    assert_same(recipe_of(str(tmp_path)), pictures[0], read_image(pictures[0], 3, recipe))
    save_file({}, tmp_path / "model.safetensors")
    preparation = Preparation.for_weights(tmp_path)
    assert_same(recipe, pictures[0], preparation.read_image(pictures[0]))
    assert Preparation.from_json(preparation.to_json(), "") == preparation


@pytest.mark.parametrize("name", SUPPORTED)
def test_other_settings(name, pictures, tmp_path):
    compared = 0
    for config in VARIANTS:
        try:
            processor = load(name, tmp_path, config)
            expected = [pixels_of(processor, path) for path in pictures]
        except (AttributeError, TypeError, ValueError):  # It takes no such settings.
            continue
        try:
            recipe = recipe_of(str(tmp_path))
        except ShapewrightError as error:
            assert error.code == "E_UNSUPPORTED" and f"{name}ImageProcessor" in error.message
            continue
        for path, pixels in zip(pictures, expected, strict=True):
            assert_same(recipe, path, pixels, str(config))
        compared += 1
    assert compared >= 6


def test_every_other_processor_is_refused_by_name(tmp_path):
    for name in sorted(set(NAMES) - set(PROCESSORS)):
        config = {"image_processor_type": f"{name}ImageProcessor", "size": 32}
        with pytest.raises(ShapewrightError, match=f"E_UNSUPPORTED.* {name}ImageProcessor"):
            recipe_from(tmp_path, {"preprocessor_config.json": config})


@pytest.mark.parametrize(
    "files",
    [
        {"preprocessor_config.json": SMALL | {"feature_extractor_type": "DeiTFeatureExtractor"}},
        {"preprocessor_config.json": SMALL | {"image_processor_type": "DeiTImageProcessorFast"}},
        {"preprocessor_config.json": SMALL, "config.json": {"model_type": "deit"}},
        {
            "processor_config.json": {
                "image_processor": SMALL | {"image_processor_type": "DeiTImageProcessor"}
            },
            "preprocessor_config.json": {"size": 7},
        },
    ],
)
def test_how_a_processor_is_named(files, pictures, tmp_path):
    recipe = recipe_from(tmp_path, files)
    processor = transformers.DeiTImageProcessorPil.from_pretrained(tmp_path)
    assert_same(recipe, pictures[0], pixels_of(processor, pictures[0]))
    assert recipe.fitted((28, 28)) == recipe


def test_the_processors_that_model_types_imply():
    for name, processor in PROCESSORS.items():
        for kind in processor.model_types.split():
            assert IMAGE_PROCESSOR_MAPPING_NAMES[kind]["pil"] == name + SUFFIX


def test_a_config_that_names_no_processor(tmp_path):
    recipe = recipe_from(tmp_path, {"preprocessor_config.json": {"size": 32, "image_std": 2}})
    assert recipe == Recipe((32, 32), mean=(0.5,), std=(2,), rounds_crop_down=True)
    with pytest.raises(ShapewrightError, match="do_thumbnail"):
        recipe_from(tmp_path, {"preprocessor_config.json": {"size": 32, "do_thumbnail": True}})


def test_a_recipe_that_the_first_format_holds_is_saved_in_it():
    saved = json.loads(Preparation(image=Recipe((8, 8), True)).to_json())
    assert (saved["version"], len(saved["image"])) == (1, 7)


@pytest.mark.parametrize("mode", [None, "center", "squash", "border"])
@pytest.mark.parametrize("size", [[32, 32], [27, 40]])
def test_against_timm(mode, size, pictures, tmp_path):
    data = pytest.importorskip("timm.data")
    for share, method in [(None, None), (0.95, "bilinear"), (1.0, "lanczos"), (1.15, "nearest")]:
        config = {"input_size": [3, *size], "crop_mode": mode, "crop_pct": share}
        config |= {"interpolation": method, "mean": share and [0.2, 0.5, 0.7], "std": None}
        transform = data.create_transform(**data.resolve_data_config(pretrained_cfg=config))
        recipe = recipe_from(tmp_path, {"config.json": {"pretrained_cfg": config}})
        for path in pictures:
            with Image.open(path) as image:
                assert_same(recipe, path, transform(image)[None].numpy(), str(config))


@pytest.mark.parametrize(
    ("mode", "size", "corner"),
    [("center", (54, 35), (11, 2)), ("squash", (35, 35), (2, 2)), ("border", (35, 22), (2, -5))],
)
def test_the_crop_modes_of_timm(mode, size, corner, pictures, tmp_path):
    config = {"input_size": [3, 32, 32], "crop_pct": 0.9, "crop_mode": mode}
    recipe = recipe_from(tmp_path, {"config.json": config | {"mean": [0.2] * 3, "std": [0.5] * 3}})
    canvas = Image.new("RGB", (32, 32), (51, 51, 51))
    with Image.open(pictures[0]) as image:  # 70 by 45
        canvas.paste(image.resize(size, Image.BICUBIC), (-corner[0], -corner[1]))
    expected = (np.asarray(canvas).transpose(2, 0, 1)[None] / 255 - 0.2) / 0.5
    assert_same(recipe, pictures[0], expected.astype(np.float32))
