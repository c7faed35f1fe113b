"""The recipe that timm's config, or that of an image processor of transformers, prescribes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shapewright.data.images import FILTERS, IMAGENET, MODES, Recipe
from shapewright.diagnostics import ShapewrightError
from shapewright.weights.preparation import image_settings

Config = Mapping[str, Any]

# From this size on, ConvNeXt stretches a picture and does not crop it.
_CONVNEXT_STRETCHES_FROM = 384


@dataclass(frozen=True)
class Processor:
    """A class of transformers that resizes, crops, scales and normalises.

    `defaults` fill in what a config leaves out, and so do its `own` settings, which other classes
    lack. It has no use for the `ignored` ones, and the `unsupported` ones make it do more than a
    recipe can. A config that names no class gets it through one of its `model_types`.
    """

    defaults: Config
    model_types: str = ""
    ignored: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()
    own: Config = field(default_factory=dict)


def _stretched(side: int, **others: Any) -> Config:
    """`default_to_square` says how a size that is one number is read."""
    return {"size": [side, side], "default_to_square": True, **others}


def _covering(side: int, **others: Any) -> Config:
    return {"size": {"shortest_edge": side}, "default_to_square": False, **others}


def _cropped(side: int) -> Config:
    return {"do_center_crop": True, "crop_size": side}


_COMMON = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    "resample": FILTERS.index("bicubic"),
    "rescale_factor": 1 / 255,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_BILINEAR = {"resample": FILTERS.index("bilinear")}
_IMAGENET = {"image_mean": IMAGENET.mean, "image_std": IMAGENET.std}
_CLIP = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_PLAIN_STEPS = ("do_convert_rgb", "do_resize", "do_center_crop", "do_rescale", "do_normalize")
_NO_CROP = ("do_center_crop",)
_LIKE_CLIP = _covering(224, **_cropped(224), **_CLIP)
_MOBILENET = _covering(256, **_cropped(224), **_BILINEAR)
_DETR = Processor(
    {**_BILINEAR, **_IMAGENET, "size": 800},
    ignored=(*_NO_CROP, "default_to_square"),
    own={"max_size": 1333},
)

PROCESSORS = {
    "Beit": Processor(_stretched(224, crop_size=224), "beit data2vec-vision"),
    "Bit": Processor(_LIKE_CLIP, "bit dinov2 focalnet hiera"),
    "Blip": Processor(_stretched(384, **_CLIP)),
    "Chameleon": Processor(
        _covering(
            512, **_cropped(512), resample=1, rescale_factor=0.0078, image_mean=1, image_std=1
        )
    ),
    "ChineseCLIP": Processor(_LIKE_CLIP),
    "CLIP": Processor(_LIKE_CLIP, "clip", unsupported=("use_square_size",)),
    "ConditionalDetr": _DETR,
    "ConvNext": Processor(
        _covering(384), "convnext convnextv2 cvt regnet resnet", own={"crop_pct": 224 / 256}
    ),
    "DeformableDetr": _DETR,
    "DeiT": Processor(_stretched(256, **_cropped(224)), "deit"),
    "Detr": replace(_DETR, model_types="detr"),
    "DINOv3ViT": Processor(_stretched(224, **_BILINEAR, **_IMAGENET)),
    "DPT": Processor(
        _stretched(384), "", _NO_CROP, ("keep_aspect_ratio", "ensure_multiple_of", "size_divisor")
    ),
    "EfficientNet": Processor(
        _stretched(346, crop_size=289),
        "efficientnet",
        own={"rescale_offset": False, "include_top": True},
    ),
    "Flava": Processor(_stretched(224, **_cropped(224), **_CLIP)),
    "Gemma3": Processor(_stretched(224, **_BILINEAR), "", _NO_CROP, ("do_pan_and_scan",)),
    "GroundingDino": _DETR,
    "LayoutLMv3": Processor(_stretched(224, **_BILINEAR)),
    "Levit": Processor(_covering(224, **_cropped(224), **_IMAGENET), "levit"),
    "Llava": Processor(_LIKE_CLIP, unsupported=("do_pad",)),
    "MobileNetV1": Processor(_MOBILENET, "mobilenet_v1"),
    "MobileNetV2": Processor(_MOBILENET, "mobilenet_v2"),
    "MobileViT": Processor(
        _covering(224, **_cropped(256)),
        "mobilevit mobilevitv2",
        ignored=("do_normalize",),
        own={"do_flip_channel_order": True},
    ),
    "OwlViT": Processor(_stretched(768, crop_size=768, **_CLIP)),
    "PoolFormer": Processor(
        _covering(224, **_cropped(224), **_IMAGENET), "poolformer", own={"crop_pct": 0.9}
    ),
    "PPChart2Table": Processor(_stretched(1024, **_CLIP)),
    "Pvt": Processor(_stretched(224, **_IMAGENET), "pvt pvt_v2"),
    "RTDetr": Processor(
        _stretched(640, **_BILINEAR, **_IMAGENET, do_normalize=False, default_to_square=False),
        ignored=_NO_CROP,
    ),
    "Segformer": Processor(_stretched(512, **_BILINEAR, **_IMAGENET), "segformer", _NO_CROP),
    "Siglip": Processor(_stretched(224, default_to_square=False), "siglip"),
    "ViT": Processor(
        _stretched(224, **_BILINEAR), "dinat ijepa swiftformer swin swinv2 vit vit_mae vit_msn"
    ),
}
_OWN_SETTINGS = {key for processor in PROCESSORS.values() for key in processor.own}


def recipe_of(weights: str) -> Recipe | None:
    """The recipe of the config beside a checkpoint, if there is one."""
    model = image_settings(weights, "config.json")
    try:
        if timm := _timm_config(model):
            recipe = _from_timm(timm)
        elif config := _processor_config(weights):
            recipe = _from_transformers(config, model, weights)
        else:
            return None
        if recipe.filter not in FILTERS or not all(recipe.std):
            raise ValueError(f"the filter {recipe.filter} or the deviation {recipe.std}")
    except ShapewrightError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        message = f"the image settings beside {weights} are malformed: {error!r}"
        raise ShapewrightError("E_SCHEMA", message) from None
    return recipe


def channels_of(weights: str) -> int:
    """How many the pictures have, for a checkpoint that has a recipe."""
    model = image_settings(weights, "config.json")
    stated = timm["input_size"][0] if (timm := _timm_config(model)) else model.get("num_channels")
    return stated if isinstance(stated, int) and stated in MODES else 3


def _timm_config(model: Config) -> Any:
    is_old_timm = "input_size" in model and "model_type" not in model
    return model.get("pretrained_cfg", model if is_old_timm else None)


def _from_timm(config: Config) -> Recipe:
    crop = _pair(config["input_size"][1:])
    height, width = _enlarged(crop, config.get("crop_pct") or 0.875)
    mean, mode = _numbers(config.get("mean") or IMAGENET.mean), config.get("crop_mode")
    has_border = mode == "border"
    return Recipe(
        size=(height, width),
        keeps_aspect=mode != "squash",
        fits_inside=has_border,
        rounds_size=has_border or height != width,
        crop=crop,
        fill=tuple(round(255 * value) for value in mean) if has_border else (0,),
        filter=config.get("interpolation") or "bicubic",
        mean=mean,
        std=_numbers(config.get("std") or IMAGENET.std),
    )


def _processor_config(weights: str) -> Config:
    nested = image_settings(weights, "processor_config.json").get("image_processor")
    return nested or image_settings(weights, "preprocessor_config.json", "warn")


def _from_transformers(config: Config, model: Config, weights: str) -> Recipe:
    stated = config.get("image_processor_type") or config.get("feature_extractor_type")
    if stated:
        name = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", stated)
    else:
        kind = model.get("model_type")
        name = next((n for n, each in PROCESSORS.items() if kind in each.model_types.split()), "")
    processor = PROCESSORS.get(name) if name else _unnamed(config)
    label = stated or f"{name}ImageProcessor"
    if processor is None:
        raise _unsupported(f"{weights} prepares images with {label}")
    for key in (*processor.unsupported, "pad_size"):
        # A multiple of 1 asks for nothing.
        if config.get(key) is True or config.get(key) not in (None, False, 1):
            raise _unsupported(f"{weights} prepares images with the {key} of {label}")
    unread = {*processor.ignored, *_OWN_SETTINGS} - processor.own.keys()
    given = {**_COMMON, **processor.defaults, **processor.own, **config}
    settings = {key: value for key, value in given.items() if key not in unread}
    recipe = _with_values(settings)
    if settings.get("do_center_crop"):
        recipe = replace(recipe, crop=_pair(settings["crop_size"]))
    if not settings["do_resize"]:
        return recipe
    if (resized := _with_size(recipe, name, settings)) is None:
        raise _unsupported(f"{weights} gives {label} the size {settings['size']}")
    return resized


def _unnamed(config: Config) -> Processor:
    """A config that was written by hand does what it states, and no more."""
    is_cropped = bool(config.get("do_center_crop") or config.get("crop_pct"))
    defaults = {**_BILINEAR, "do_resize": "size" in config, "default_to_square": not is_cropped}
    foreign = [key for key in config if key.startswith("do_") and key not in _PLAIN_STEPS]
    return Processor(defaults, unsupported=tuple(foreign), own={"crop_pct": None})


def _with_values(settings: Config) -> Recipe:
    """The steps after the crop, folded into one scale, mean and deviation."""
    scale, mean, std = 1.0, np.zeros(1), np.ones(1)
    if settings.get("do_normalize"):
        mean, std = (np.array(_numbers(settings[key])) for key in ("image_mean", "image_std"))
    if settings["do_rescale"]:
        scale = float(settings["rescale_factor"])
        mean = mean + bool(settings.get("rescale_offset"))
    if settings.get("include_top"):
        std = std * _numbers(settings["image_std"])
    resample = settings["resample"]
    return Recipe(
        filter="bilinear" if resample is None else FILTERS[resample],
        rounds_crop_down=True,
        is_bgr=bool(settings.get("do_flip_channel_order")),
        scale=scale,
        mean=_numbers(mean.tolist()),
        std=_numbers(std.tolist()),
    )


def _with_size(recipe: Recipe, name: str, settings: Config) -> Recipe | None:
    size = settings["size"]
    if isinstance(size, int) and not settings.get("default_to_square"):
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    if not isinstance(size, dict):
        size = dict(zip(("height", "width"), _pair(size), strict=True))
    size, crop_fraction = (
        {key: int(value) for key, value in size.items() if value},
        settings.get("crop_pct"),
    )
    if size.keys() == {"max_height", "max_width"}:
        box = size["max_height"], size["max_width"]
        return replace(recipe, size=box, keeps_aspect=True, fits_inside=True)
    if "shortest_edge" not in size and size.keys() != {"height", "width"}:
        return None
    box, keeps_aspect = _pair(size), "shortest_edge" in size
    if name == "Levit" and keeps_aspect:
        return replace(recipe, size=_pair(int(256 / 224 * box[0])), keeps_aspect=True)
    if not crop_fraction:
        longest = size.get("longest_edge")
        return replace(recipe, size=box, keeps_aspect=keeps_aspect, longest_edge=longest)
    if name == "PoolFormer":
        return replace(recipe, size=_enlarged(box, crop_fraction), keeps_aspect=box[0] == box[1])
    if name == "ConvNext" and box[0] >= _CONVNEXT_STRETCHES_FROM:
        return replace(recipe, size=box)
    if recipe.crop not in (None, box):  # It would be cropped twice.
        return None
    return replace(recipe, size=_enlarged(box, crop_fraction), keeps_aspect=keeps_aspect, crop=box)


def _unsupported(what: str) -> ShapewrightError:
    fix = "prepare them with transformers, and give the arrays in a .npy or .npz file"
    return ShapewrightError("E_UNSUPPORTED", f"{what}, which is not supported", fix=fix)


def _enlarged(size: tuple[int, int], crop_fraction: float) -> tuple[int, int]:
    return _pair([extent / crop_fraction for extent in size])


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size["height"], size["width"]]
    height, width = size if isinstance(size, list) else (size, size)
    return int(height), int(width)


def _numbers(value: Any) -> tuple[float, ...]:
    return tuple(map(float, value if isinstance(value, list | tuple) else [value]))
