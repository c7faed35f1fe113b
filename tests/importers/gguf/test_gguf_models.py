"""A GGUF file gives the model of the checkpoint that it was made from, or a clear error."""

import pickle
import re
import shutil

import numpy as np
import pytest
from support.extent import costly
from support.gguf_models import (
    Type,
    config_of,
    parts_of,
    random_blocks,
    weights_of,
    write_checkpoint,
    write_gguf,
)
from support.quantized import distance

import shapewright as sw
from benchmarks import gguf_files
from shapewright.importers.gguf.model import read_gguf
from shapewright.weights import load_state, read_checkpoint

IDS = np.random.default_rng(0).integers(0, 320, (1, 12))
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 32.0,
    "original_max_position_embeddings": 8192,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
# Of pairs 0 to 7 of a head, with a base of 5000. Only the last two make under four turns.
LLAMA3_DIVISORS = np.float32([1] * 6 + [1 / (0.3975723 + 0.6024277 / 32), 32])


def interpreted(module, state, _=None):
    return module.apply(state, IDS, np.ones_like(IDS))


def from_checkpoint(folder, config):
    plan = sw.resolve_checkpoint(write_checkpoint(folder, config, weights_of(config)))
    return interpreted(plan, load_state(plan, folder))


def error_of(path):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.load(path)
    return f"{caught.value.code} {caught.value}"


@pytest.mark.parametrize(
    ("options", "fields", "tensors"),
    [
        ({"attention_bias": True, "tie_word_embeddings": False}, {}, {}),
        ({"family": "qwen2"}, {}, {}),
        ({"family": "qwen3", "head_dim": 32}, {}, {}),
        ({"rope_scaling": LLAMA3}, {}, {"rope_freqs.weight": (LLAMA3_DIVISORS, Type.F32)}),
        (
            {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}},
            {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0},
            {},
        ),
        (
            {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
            {"llama.rope.scale_linear": 2.0},
            {},
        ),
    ],
)
def test_floats_give_the_checkpoints_network(options, fields, tensors, tmp_path):
    config = config_of(**options)
    path = write_gguf(tmp_path / "a.gguf", config, lambda _: Type.F32, fields, tensors)
    expected = from_checkpoint(tmp_path / "hf", config)
    np.testing.assert_array_equal(interpreted(*read_gguf(path)), expected)


@pytest.mark.parametrize("name", ["F16", costly("BF16")])
def test_halves_stay_halves(name, tmp_path):
    model = sw.load(write_gguf(tmp_path / "a.gguf", config_of(), lambda _: Type[name]))
    assert {each.itemsize for each in model.stored_state.values() if each.ndim == 2} == {2}
    assert model.plan.parameter_count == sum(x.size for x in weights_of(config_of()).values())
    np.testing.assert_allclose(model(IDS), from_checkpoint(tmp_path / "hf", config_of()), atol=1e-4)


def test_a_quantised_file_runs_generates_saves_and_pickles(tmp_path):
    types = {"blk.0.attn_k.weight": Type.Q5_0, "blk.0.ffn_up.weight": Type.BF16}
    path = write_gguf(tmp_path / "A.GGUF", config_of(), lambda name: types.get(name, Type.Q8_0))
    model, expected = sw.load(path), from_checkpoint(tmp_path / "hf", config_of())
    logits = model(IDS)
    assert distance(logits, expected) < 0.05
    assert model.generate(IDS, 1).item() == logits[0, -1].argmax()
    assert sum(x.nbytes for x in model.stored_state.values()) < path.stat().st_size
    model.save(tmp_path / "a.safetensors")
    np.testing.assert_array_equal(sw.load(tmp_path / "a.safetensors")(IDS), logits)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(IDS), logits)
    with pytest.raises(sw.ShapewrightError, match="quantised already"):
        sw.quantize(model, "int4")


def test_a_model_may_lie_in_several_files(tmp_path):
    fields, tensors = parts_of(config_of(), lambda _: Type.F32)
    paths = [tmp_path / f"a-0000{n}-of-00002.gguf" for n in (1, 2)]
    gguf_files.write(paths[0], fields | {"split.count": 2}, dict([*tensors.items()][:4]))
    assert "a-00002-of-00002.gguf, a part of" in error_of(paths[0])
    rest = {"general.architecture": "llama", "split.count": 2}
    gguf_files.write(paths[1], rest, dict([*tensors.items()][4:]))
    expected = from_checkpoint(tmp_path / "hf", config_of())
    for path in paths:
        np.testing.assert_array_equal(interpreted(*read_gguf(path)), expected)
    assert "its name does not tell" in error_of(shutil.copy(paths[0], tmp_path / "b.gguf"))


UP = "blk.0.ffn_up.weight"


@pytest.mark.parametrize(
    ("fields", "tensors", "words"),
    [
        ({}, {UP: (random_blocks(Type.MXFP4, 64, 64), Type.MXFP4)}, f"of MXFP4, such as {UP}"),
        ({}, {UP: (random_blocks(Type.Q4_0, 64, 32), Type.Q4_0)}, "E_WEIGHTS .* 1 mismatched"),
        ({}, {UP: None}, "E_WEIGHTS .* 1 missing"),
        ({}, {"blk.0.extra.weight": (np.ones(3, "f"), Type.F32)}, "E_WEIGHTS .* 1 unexpected"),
        ({}, {"token_embd.weight": None}, "has no token_embd.weight"),
        ({}, {"rope_freqs.weight": (np.full(8, 2, "f"), Type.F32)}, "not those of Llama 3"),
        ({"general.architecture": "gemma3"}, {}, "E_UNSUPPORTED .* architecture 'gemma3'"),
        ({"general.type": "adapter"}, {}, "E_UNSUPPORTED .* type 'adapter'"),
        ({"llama.expert_count": 8}, {}, "mixture of experts"),
        ({"llama.rope.dimension_count": 8}, {}, "only a part of each head"),
        ({"llama.rope.scaling.type": "longrope", "llama.rope.scaling.factor": 2.0}, {}, "longrope"),
        ({"llama.block_count": None}, {}, "E_SCHEMA .* does not state llama.block_count"),
        ({"llama.attention.head_count": 0}, {}, "head_count in .* must be positive"),
        ({"llama.attention.head_count": [4]}, {}, "head_count in .* must be an integer"),
    ],
)
def test_what_cannot_be_loaded_is_named(fields, tensors, words, tmp_path):
    path = write_gguf(tmp_path / "a.gguf", config_of(), fields=fields, tensors=tensors)
    assert re.search(words, error_of(path))


def test_damaged_files_are_refused(tmp_path):
    whole = write_gguf(tmp_path / "a.gguf", config_of()).read_bytes()
    count = whole.index(b"tokenizer.ggml.token_type") + len("tokenizer.ggml.token_type") + 8
    cases = {
        "is empty": [b""],
        "is not a GGUF file": [b"<!DOCTYPE html>"],
        "Git LFS pointer": [b"version https://git-lfs.github.com/spec/v1\n"],
        "has version 1": [b"GGUF\1\0\0\0" + whole[8:]],
        "is big-endian": [b"GGUF\0\0\0\3" + whole[8:]],
        "truncated or damaged": [
            *(whole[:size] for size in (4, 6, 20, 100, 2000, 8000, len(whole) - 100)),
            whole[:8] + b"\xff" * 8 + whole[16:],
            whole[:count] + b"\xff" * 8 + whole[count + 8 :],
        ],
    }
    for words, files in cases.items():
        for number, data in enumerate(files):
            (path := tmp_path / f"{words}{number}.gguf".replace(" ", "_")).write_bytes(data)
            assert words in error_of(path)
    assert "there is no such file" in error_of(tmp_path / "none.gguf")
    with pytest.raises(sw.ShapewrightError, match="is GGUF, which brings its own network"):
        read_checkpoint(tmp_path / "a.gguf")
