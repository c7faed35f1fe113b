"""A GGUF file's hyperparameters and sampling settings, by transformers' names."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapewright.diagnostics import listed
from shapewright.weights.gguf.header import Header
from shapewright.weights.gguf.tokenizer import stop_tokens

ROPE_DIVISORS = "rope_freqs.weight"

# Mistral and SmolLM are stored as `llama`.
_CLASSES = {"llama": "Llama", "qwen2": "Qwen2", "qwen3": "Qwen3"}
_SIZES = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "max_position_embeddings": "context_length",
}
# Every Llama 3 has these. A file holds only the divisors that follow from them.
_LLAMA3_CONTEXT, _LLAMA3_TURNS = 8192, (1.0, 4.0)


def network(header: Header) -> dict[str, Any]:
    family = header.require("general.architecture", str)
    if family not in _CLASSES:
        fix = f"the architectures that load from GGUF are {listed(_CLASSES)}"
        raise header.unsupported(f"has the architecture {family!r:.60}", fix)
    if header.get("general.type", str) not in (None, "model"):
        raise header.unsupported(f"is of the type {header.fields['general.type']!r:.60}, no model")
    if header.get(f"{family}.expert_count", int):
        raise header.unsupported("is a mixture of experts, which does not load from GGUF")
    sizes = {name: header.require(f"{family}.{key}", int) for name, key in _SIZES.items()}
    if faulty := [key for name, key in _SIZES.items() if sizes[name] < 1]:
        raise header.malformed(f"{family}.{faulty[0]}", "positive")
    heads = sizes["num_attention_heads"]
    head = header.get(f"{family}.attention.key_length", int) or sizes["hidden_size"] // heads
    if header.get(f"{family}.rope.dimension_count", int) not in (None, head):
        raise header.unsupported("rotates only a part of each head, which is not implemented")
    if (table := header.tensors.get("token_embd.weight")) is None:
        raise header.unsupported("has no token_embd.weight", "give the file with the weights")
    theta = header.get(f"{family}.rope.freq_base", float) or 10000.0
    return sizes | {
        "model_type": family,
        "architectures": [f"{_CLASSES[family]}ForCausalLM"],
        "vocab_size": table.shape[0],
        "num_key_value_heads": header.get(f"{family}.attention.head_count_kv", int) or heads,
        "head_dim": head,
        "rms_norm_eps": header.require(f"{family}.attention.layer_norm_rms_epsilon", float),
        "tie_word_embeddings": "output.weight" not in header.tensors,
        "attention_bias": "blk.0.attn_output.bias" in header.tensors,
        "mlp_bias": "blk.0.ffn_down.bias" in header.tensors,
        "rope_theta": theta,
        "rope_scaling": _rope_scaling(header, f"{family}.rope.scaling", head, theta),
    }


def generation(header: Header) -> dict[str, Any]:
    numbers = {"temperature": "temp", "top_p": "top_p", "min_p": "min_p"}
    drawing = {name: header.get(f"general.sampling.{key}", float) for name, key in numbers.items()}
    drawing["top_k"] = header.get("general.sampling.top_k", int)
    return drawing | {
        "do_sample": any(value is not None for value in drawing.values()),
        "repetition_penalty": header.get("general.sampling.penalty_repeat", float),
        "eos_token_id": stop_tokens(header),
    }


def _rope_scaling(header: Header, prefix: str, head: int, theta: float) -> dict[str, Any] | None:
    kind = header.get(f"{prefix}.type", str) or "linear"
    factor = header.get(f"{prefix}.factor", float)
    factor = factor or header.get(prefix.replace("scaling", "scale_linear"), float)
    if kind == "none" or factor in (None, 0, 1):
        return _llama3_scaling(header, head, theta) if ROPE_DIVISORS in header.tensors else None
    for key in ("attn_factor", "yarn_attn_factor", "yarn_ext_factor", "yarn_log_multiplier"):
        if header.get(f"{prefix}.{key}", float) not in (None, 1):
            raise header.unsupported(f"sets {prefix}.{key}, which is not implemented")
    if ROPE_DIVISORS in header.tensors:
        raise header.unsupported(f"has both {ROPE_DIVISORS} and {prefix}.factor")
    return {
        "rope_type": kind,
        "factor": factor,
        "original_max_position_embeddings": header.get(f"{prefix}.original_context_length", int),
        "beta_fast": header.get(f"{prefix}.yarn_beta_fast", float),
        "beta_slow": header.get(f"{prefix}.yarn_beta_slow", float),
    }


def _llama3_scaling(header: Header, head: int, theta: float) -> dict[str, Any]:
    stored, (slow, fast) = header.tensors[ROPE_DIVISORS], _LLAMA3_TURNS
    if (stored.type, stored.shape) != ("F32", (head // 2,)):
        raise header.malformed(ROPE_DIVISORS, f"{head // 2} numbers of F32")
    divisors = stored.rows().view(np.float32)
    factor = float(divisors.max())
    with np.errstate(all="ignore"):
        turns = _LLAMA3_CONTEXT / math.tau * theta ** (-np.arange(len(divisors)) / len(divisors))
        kept = ((turns - slow) / (fast - slow)).clip(0, 1)
        if not np.allclose(divisors * (kept + (1 - kept) / factor), 1, atol=1e-4):
            raise header.unsupported(f"has {ROPE_DIVISORS} that are not those of Llama 3")
    return {
        "rope_type": "llama3",
        "factor": factor,
        "original_max_position_embeddings": _LLAMA3_CONTEXT,
        "low_freq_factor": slow,
        "high_freq_factor": fast,
    }
