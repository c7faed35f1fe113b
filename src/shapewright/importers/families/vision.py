"""The configs of ViT, DINOv2 and ResNet."""

from __future__ import annotations

from shapewright.importers.families.config import Arguments, Config

_BASIC = {"kind": "basic", "widths": [64, 128, 256, 512]}
_TIMM_RESNETS: dict[str, Arguments] = {
    "resnet18": _BASIC | {"depths": [2, 2, 2, 2]},
    "resnet34": _BASIC,
    "resnet26": {"depths": [2, 2, 2, 2]},
    "resnet50": {},
    "resnet101": {"depths": [3, 4, 23, 3]},
    "resnet152": {"depths": [3, 8, 36, 3]},
}


def vit(config: Config) -> Arguments:
    return _common(config) | config.defaulting(intermediate_size=3072).sizes(
        hidden="intermediate_size"
    )


def dinov2(config: Config) -> Arguments:
    arguments = _common(config.defaulting(image_size=224)) | config.flags(gated="use_swiglu_ffn")
    (height, width), patch = arguments.get("image", (1, 1)), arguments.get("patch", (14, 14))
    if height // patch[0] != width // patch[1]:
        raise config.unimplemented("image_size", "the grid of patches must be square")
    ratio = config.numbers(ratio="mlp_ratio").get("ratio", 4)
    hidden = int(arguments.get("width", 768) * ratio)
    return arguments | {
        "hidden": (hidden * 2 // 3 + 7) // 8 * 8 if arguments.get("gated") else hidden
    }


def resnet(config: Config) -> Arguments:
    config = config.defaulting(hidden_sizes=[256, 512, 1024, 2048], depths=[3, 4, 6, 3])
    stages = config.lists(widths="hidden_sizes", depths="depths")
    return (
        config.sizes(channels="num_channels", stem="embedding_size")
        | stages
        | {"stages": min(map(len, stages.values()), default=4)}
        | {
            "kind": config.choice(
                "layer_type", {k: k for k in ("basic", "bottleneck")}, "bottleneck"
            )
        }
        | config.activation("hidden_act", "relu")
        | {"first_stride": 2 if config.flag("downsample_in_first_stage") else 1}
        | config.flags(strides_early="downsample_in_bottleneck")
    )


def timm_resnet(config: Config) -> Arguments:
    config.require(model_args={}, global_pool="avg")
    return {
        **config.choice("architecture", _TIMM_RESNETS, ""),
        **config.sizes(labels="num_classes"),
    }


def _common(config: Config) -> Arguments:
    return (
        config.common_sizes()
        | config.sizes(channels="num_channels", head_dim="head_dim")
        | config.pairs(image="image_size", patch="patch_size")
        | config.activation("hidden_act", "gelu")
        | config.numbers(eps="layer_norm_eps")
        | config.flags(qkv_bias="qkv_bias")
    )
