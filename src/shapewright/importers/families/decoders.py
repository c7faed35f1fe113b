"""The configs of GPT-2, and of Llama and its kin."""

from __future__ import annotations

import math

from shapewright.importers.families.config import Arguments, Config

_ROPE_SCALINGS = {
    "default": "none",
    "linear": "linear",
    "llama3": "published_llama3",
    "yarn": "published_yarn",
}
_MOST_LAYERS = 100_000
_FULL, _SLIDING = "full_attention", "sliding_attention"
_QWEN_DEFAULTS = {"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32}


def gpt2(config: Config) -> Arguments:
    return (
        config.sizes(vocabulary="vocab_size", positions="n_positions", width="n_embd")
        | config.sizes(hidden="n_inner", layers="n_layer", heads="n_head")
        | config.common_sizes()
        | config.sizes(positions="max_position_embeddings")
        | config.activation("activation_function", "gelu_new")
        | config.numbers(eps="layer_norm_epsilon")
        | config.flags(scale_by_width="scale_attn_weights", tied="tie_word_embeddings")
        | config.flags(scale_by_depth="scale_attn_by_inverse_layer_idx")
        | config.ids(pad_id="pad_token_id")
    )


def llama(config: Config) -> Arguments:
    biases = "qkvo" if config.flag("attention_bias") else ""
    return _common(config, 2048) | {"biases": biases} | config.flags(mlp_bias="mlp_bias")


def mistral(config: Config) -> Arguments:
    config = config.defaulting(intermediate_size=14336, num_key_value_heads=8, sliding_window=4096)
    window = config.sizes(window="sliding_window")
    return _common(config, 131072) | window | (_full_layers(config, 0) if window else {})


def qwen2(config: Config) -> Arguments:
    config = config.defaulting(**_QWEN_DEFAULTS, sliding_window=4096, max_window_layers=28)
    arguments = _common(config, 32768) | {"biases": "qkv"}
    if config.flag("use_sliding_window"):
        first = config.ids(first="max_window_layers").get("first", 0)
        arguments |= config.sizes(window="sliding_window") | _full_layers(config, first)
    return arguments


def qwen3(config: Config) -> Arguments:
    biases = "qkvo" if config.flag("attention_bias") else ""
    return qwen2(config.defaulting(head_dim=128)) | {"biases": biases, "qk_norm": "rms_norm"}


def _common(config: Config, usual_context: int) -> Arguments:
    config.require(rope_interleaved=False, token_classification_bias=True)
    return (
        config.sizes(vocabulary="vocab_size", hidden="intermediate_size")
        | config.common_sizes()
        | config.sizes(kv_heads="num_key_value_heads", head_dim="head_dim")
        | config.activation("hidden_act", "silu")
        | config.numbers(eps="rms_norm_eps")
        | config.flags(tied="tie_word_embeddings")
        | config.ids(pad_id="pad_token_id")
        | _rope(config.defaulting(max_position_embeddings=usual_context))
    )


def _full_layers(config: Config, first_windowed: int) -> Arguments:
    count = config.sizes(count="num_hidden_layers").get("count", 32)
    if (kinds := config.get("layer_types")) is None:
        return {"full_layers": list(range(min(first_windowed, count, _MOST_LAYERS)))}
    if not isinstance(kinds, list) or len(kinds) != count:
        raise config.malformed("layer_types", "a list with a word for each layer")
    if any(kind not in (_FULL, _SLIDING) for kind in kinds):
        raise config.unimplemented("layer_types", f"only {_FULL} and {_SLIDING} are")
    return {"full_layers": [layer for layer, kind in enumerate(kinds) if kind == _FULL]}


def _rope(config: Config) -> Arguments:
    """transformers 4 has `rope_theta` beside `rope_scaling`, and 5 has all in `rope_parameters`."""
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    for each in config, rope:
        each.require(partial_rotary_factor=1)
    for option in (_FULL, _SLIDING):
        rope.require(**{option: None})
    scaling = rope.choice(
        "rope_type" if rope.get("rope_type") else "type", _ROPE_SCALINGS, "default"
    )
    arguments = config.numbers(rope_theta="rope_theta") | rope.numbers(rope_theta="rope_theta")
    if scaling == "none":
        return arguments
    if rope.get("factor") is None:
        raise rope.malformed("factor", "positive")
    arguments |= {"rope_scaling": scaling} | rope.numbers(rope_scale="factor")
    if scaling == "linear":
        return arguments
    arguments |= config.sizes(rope_context="max_position_embeddings")
    for each in rope, config:
        arguments |= each.sizes(rope_context="original_max_position_embeddings")
    if scaling == "published_llama3":
        turns = {"rope_slow_turns": "low_freq_factor", "rope_fast_turns": "high_freq_factor"}
        return arguments | rope.numbers(**turns)
    rope.require(truncate=True)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        growth = 0.1 * math.log(max(arguments["rope_scale"], 1))
        above, below = rope.numbers(above="mscale", below="mscale_all_dim").values()
        arguments["rope_gain"] = (1 + growth * above) / (1 + growth * below)
    turns = {"rope_slow_turns": "beta_slow", "rope_fast_turns": "beta_fast"}
    return arguments | rope.numbers(**turns, rope_gain="attention_factor")
