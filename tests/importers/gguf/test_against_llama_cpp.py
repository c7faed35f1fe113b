"""Files from llama.cpp's own quantiser give its logits and its tokens."""

import numpy as np
import pytest
from support.extent import costly
from support.gguf_models import PIECES, TEXTS, Type, config_of, write_gguf
from support.quantized import distance

import shapewright as sw
from benchmarks import llama_cpp
from shapewright.data.tokenizer import Tokenizer
from shapewright.importers.gguf.model import read_gguf
from shapewright.weights.gguf.header import read_header
from shapewright.weights.gguf.tokenizer import _SPLITS

pytest.importorskip("llama_cpp", reason="`make bench-peers` builds llama.cpp")

IDS = np.random.default_rng(0).integers(0, 320, (1, 16))


@pytest.mark.parametrize(
    ("family", "kind", "types"),
    [
        ("llama", "Q4_K_M", {"Q4_K", "Q6_K"}),
        costly("llama", "Q5_K_M", {"Q5_K", "Q6_K"}),
        costly("llama", "Q8_0", {"Q8_0"}),
        costly("llama", "BF16", {"BF16"}),
        costly("qwen2", "Q4_0", {"Q4_0", "Q6_K"}),
        costly("qwen2", "Q4_1", {"Q4_1", "Q6_K"}),
        costly("qwen3", "Q5_0", {"Q5_0", "Q6_K"}),
        costly("llama", "Q5_1", {"Q5_1", "Q6_K"}),
    ],
)
def test_logits(family, kind, types, tmp_path):
    """Both round their activations, each in its own way, so they differ by about a hundredth."""
    source, path = write_gguf(tmp_path / "f16.gguf", config_of(family, 256)), tmp_path / "q.gguf"
    llama_cpp.quantise(source, kind, path)
    assert {each.type for each in read_header(path).tensors.values()} == types | {"F32"}
    assert distance(sw.load(path)(IDS), llama_cpp.logits(path, IDS)) < 0.03


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {}),
        ({"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 4.0}, {}),
        ({"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0}, {}),
        ({}, {"attention_bias": True, "tie_word_embeddings": False}),
    ],
)
def test_options(fields, options, tmp_path):
    path = write_gguf(tmp_path / "a.gguf", config_of(**options), lambda _: Type.F32, fields)
    module, state, _ = read_gguf(path)
    found = module.apply(state, IDS, np.ones_like(IDS))
    assert distance(found, llama_cpp.logits(path, IDS)) < 0.003


@pytest.mark.parametrize(
    "fields",
    [PIECES, PIECES | {"tokenizer.ggml.add_space_prefix": False}]
    + [{"tokenizer.ggml.pre": name, "tokenizer.ggml.add_bos_token": None} for name in _SPLITS],
)
def test_tokens(fields, tmp_path):
    path = write_gguf(tmp_path / "a.gguf", config_of(), fields=fields)
    assert list(map(Tokenizer(str(path)).encode, TEXTS)) == llama_cpp.tokens(path, TEXTS)
