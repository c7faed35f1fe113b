"""Writes GGUF files as llama.cpp's converter does, which is no part of llama-cpp-python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from shapewright.weights import companion_json, read_checkpoint, widen

Type = gguf.GGMLQuantizationType
Tensors = Mapping[str, tuple[np.ndarray, Type]]
"""The bytes of each row, or its floats, and their type."""


def write(path: Path, fields: Mapping[str, Any], tensors: Tensors) -> None:
    writer = gguf.GGUFWriter(path, fields["general.architecture"])
    for key, value in fields.items():
        if key != "general.architecture" and value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            is_count = kind == gguf.GGUFValueType.INT32 and value >= 0
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_count else kind)
    for name, (array, stored) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(checkpoint: str, path: Path) -> None:
    """A checkpoint of SmolLM2's kind, in F16."""
    config = companion_json(checkpoint, "config.json")
    fields = network_fields(config) | tokenizer_fields(
        companion_json(checkpoint, "tokenizer.json"),
        companion_json(checkpoint, "tokenizer_config.json"),
    )
    write(path, fields, tensors_of(config, read_checkpoint(checkpoint), lambda _: Type.F16))


def network_fields(config: Mapping[str, Any]) -> dict[str, Any]:
    options = {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "attention.key_length": "head_dim",
        "attention.value_length": "head_dim",
        "attention.layer_norm_rms_epsilon": "rms_norm_eps",
        "vocab_size": "vocab_size",
    }
    family = config["model_type"]
    return {
        "general.architecture": family,
        f"{family}.rope.freq_base": float(config["rope_theta"]),
        **{f"{family}.{key}": config.get(option) for key, option in options.items()},
    }


def tokenizer_fields(pipeline: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    added = {each["content"]: each for each in pipeline["added_tokens"]}
    ids = pipeline["model"]["vocab"] | {token: each["id"] for token, each in added.items()}
    tokens, kinds = sorted(ids, key=ids.get), gguf.TokenType
    by_token = {
        token: kinds.CONTROL if each["special"] else kinds.USER_DEFINED
        for token, each in added.items()
    }
    merges = pipeline["model"]["merges"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(by_token.get(each, kinds.NORMAL)) for each in tokens],
        "tokenizer.ggml.merges": [x if isinstance(x, str) else " ".join(x) for x in merges],
        "tokenizer.ggml.bos_token_id": ids[settings["bos_token"]],
        "tokenizer.ggml.eos_token_id": ids[settings["eos_token"]],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": settings.get("chat_template"),
    }


def tensors_of(
    config: Mapping[str, Any], checkpoint: Mapping[str, np.ndarray], type_of: Callable[[str], Type]
) -> Tensors:
    """`type_of` takes a matrix's name in GGUF."""
    family = gguf.MODEL_ARCH[config["model_type"].upper()]
    names, tensors = gguf.get_tensor_name_map(family, config["num_hidden_layers"]), {}
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    for key, tensor in checkpoint.items():
        array, name = widen(tensor), names.get_name(key, try_suffixes=(".weight", ".bias"))
        if family == gguf.MODEL_ARCH.LLAMA and ("q_proj" in key or "k_proj" in key):
            # Its rope turns adjacent features, not halves.
            halves = array.reshape(-1, 2, head // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        stored = type_of(name) if array.ndim == 2 else Type.F32
        tensors[name] = gguf.quantize(array, stored), stored
    return tensors
