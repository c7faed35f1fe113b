"""Times llama.cpp's own `llama-bench` on a Llama checkpoint with 16-bit weights."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parents[1] / ".benchmarks_cache"


def time_llama_cpp(
    program: str, checkpoint: str, kind: str, prompt: int, count: int, threads: int, repeats: int
) -> dict[str, Any]:
    """It feeds random tokens and chooses none, so only its speed can be compared."""
    path = FOLDER / f"{checkpoint.rpartition('/')[2]}.{kind}.gguf"
    if not path.exists():
        _write_gguf(checkpoint, kind, path)

    def best(*words: object) -> float:
        command = [program, "-m", path, "-t", threads, "-r", repeats, "-o", "json", *words]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"llama-bench failed:\n{done.stderr[-2000:]}")
        return max(speed for test in json.loads(done.stdout) for speed in test["samples_ts"])

    return {
        "speed": best("-p", 0, "-d", prompt, "-n", count - 1),
        "prompt": prompt / best("-p", prompt, "-n", 0),
        "peak": 0,
    }


def _write_gguf(checkpoint: str, kind: str, path: Path) -> None:
    import gguf

    from shapewright.weights import companion_json, read_checkpoint, widen

    config = companion_json(checkpoint, "config.json")
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    FOLDER.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(path.with_suffix(".partial"), "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names, width = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers), config["hidden_size"]
    for key, tensor in read_checkpoint(checkpoint).items():
        array, name = widen(tensor), names.get_name(key, try_suffixes=(".weight",))
        if "q_proj" in key or "k_proj" in key:  # Its rope turns adjacent features, not halves.
            array = (
                array.reshape(-1, 2, width // heads // 2, width).swapaxes(1, 2).reshape(-1, width)
            )
        stored = gguf.GGMLQuantizationType[kind.upper() if array.ndim == 2 else "F32"]
        writer.add_tensor(
            name, gguf.quantize(np.ascontiguousarray(array), stored), raw_dtype=stored
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.with_suffix(".partial").replace(path)
