"""`Embedder`, against transformers on each text alone."""

import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.extent import costly
from support.published import fetched
from support.seeded_checkpoints import Interpreted, first_output, sentences, with_tokenizer
from transformers import AutoModel, AutoTokenizer

import shapewright as sw

TEXTS = sentences(9)
POOLINGS = {
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.max(0),
    "mean_tokens": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / np.sqrt(len(states)),
    "lasttoken": lambda states: states[-1],
}


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def add_stages(folder, pooling, *others):
    kinds = "Transformer", "Pooling", *others
    stages = [
        {"type": f"sentence_transformers.models.{kind}", "path": f"{n}_{kind}" if n else ""}
        for n, kind in enumerate(kinds)
    ]
    write(folder / "modules.json", stages)
    write(folder / "1_Pooling" / "config.json", pooling)


def states_of(model, tokenizer, texts, **options):
    return [first_output(model, tokenizer([x], return_tensors="np", **options))[0] for x in texts]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5)
    assert actual.dtype == np.float32


def unit_means(states):
    means = np.array([each.mean(0) for each in states])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


@pytest.fixture
def bert(tmp_path):
    add_stages(tmp_path, {"pooling_mode_mean_tokens": True}, "Normalize")
    return with_tokenizer(tmp_path, "BertModel", num_hidden_layers=1)


def test_texts_keep_their_order_and_are_hardly_padded(bert, tmp_path):
    texts, embedder = sentences(150, longest=30), sw.Embedder(tmp_path)
    assert_close(embedder(iter(texts)), unit_means(states_of(*bert, texts)))
    assert_close(embedder(""), unit_means(states_of(*bert, [""]))[0])
    assert embedder([]).shape == (0, embedder.dimension) == (0, 16)
    assert embedder.model.compilations == 1
    assert_close(pickle.loads(pickle.dumps(embedder))(texts[:3]), embedder(texts[:3]))

    watched = sw.Embedder(tmp_path, compile=Interpreted)
    watched(texts)
    real = sum(len(text.split()) + 2 for text in texts)
    assert sum(map(np.prod, watched.model.shapes)) < 1.1 * real


@pytest.mark.parametrize("flag", POOLINGS)
def test_each_pooling_alone(bert, tmp_path, flag):
    add_stages(tmp_path, {f"pooling_mode_{each}": each == flag for each in POOLINGS})
    expected = list(map(POOLINGS[flag], states_of(*bert, TEXTS[:3])))
    assert_close(sw.Embedder(tmp_path, compile=Interpreted)(TEXTS[:3]), expected)


def test_every_pooling_in_its_order_and_a_dense_layer(bert, tmp_path):
    add_stages(tmp_path, {f"pooling_mode_{flag}": True for flag in reversed(POOLINGS)}, "Dense")
    matrix = np.random.default_rng(0).standard_normal((3, 80), np.float32) / 30
    write(tmp_path / "2_Dense" / "config.json", {"out_features": 3, "bias": False})
    save_file({"linear.weight": matrix}, tmp_path / "2_Dense" / "model.safetensors")
    pooled = [np.hstack([pool(x) for pool in POOLINGS.values()]) for x in states_of(*bert, TEXTS)]
    assert_close(sw.Embedder(tmp_path, compile=Interpreted)(TEXTS), np.tanh(pooled @ matrix.T))


@pytest.mark.parametrize(
    ("name", "pooling"),
    [
        ("RobertaForMaskedLM", "mean_tokens"),
        ("T5ForConditionalGeneration", "mean_tokens"),
        ("Qwen3ForCausalLM", "lasttoken"),
    ],
)
def test_a_plain_checkpoint_loses_its_head(name, pooling, tmp_path):
    model, tokenizer = with_tokenizer(tmp_path, name)
    encoder = model.encoder if model.config.is_encoder_decoder else model.base_model
    expected = list(map(POOLINGS[pooling], states_of(encoder, tokenizer, TEXTS)))
    assert_close(sw.Embedder(tmp_path, compile=Interpreted)(TEXTS), expected)


def test_the_id_for_padding_need_not_be_in_the_table(tmp_path):
    model, tokenizer = with_tokenizer(tmp_path, "GPT2Model", pad_token_id=50, n_layer=1)
    texts = ["w1 " * 20, "w2 " * 19]
    expected = [states[-1] for states in states_of(model, tokenizer, texts)]
    assert_close(sw.Embedder(tmp_path, compile=Interpreted)(texts), expected)


def test_prompts_and_lengths_come_from_the_checkpoint(bert, tmp_path):
    write(tmp_path / "sentence_bert_config.json", {"max_seq_length": 8})
    settings = {"prompts": {"query": "w1 ", "passage": "w2 "}, "default_prompt_name": "passage"}
    write(tmp_path / "config_sentence_transformers.json", settings | {"truncate_dim": 5})
    embedder = sw.Embedder(tmp_path, compile=Interpreted)
    for prompt, before in (None, "w2 "), ("query", "w1 "), ("w5 w6 ", "w5 w6 "), ("", ""):
        states = states_of(*bert, [before + x for x in TEXTS], truncation=True, max_length=8)
        assert_close(embedder(TEXTS, prompt=prompt), unit_means(states)[:, :5])


def test_a_length_may_be_an_integer_of_numpy(bert, tmp_path):
    embedder = sw.Embedder(tmp_path, max_length=np.int64(4), compile=Interpreted)
    assert_close(embedder("w1 w2 w3"), embedder("w1 w2"))


@pytest.mark.parametrize("texts", [None, b"w1", ["w1", None], [["w1"]], ["\ud800"], [float("nan")]])
def test_what_is_not_text_is_refused(bert, tmp_path, texts):
    with pytest.raises(sw.ShapewrightError, match="text") as caught:
        sw.Embedder(tmp_path, compile=Interpreted)(texts)
    assert caught.value.code == "E_ARGUMENT"


@pytest.mark.parametrize(
    ("stages", "options", "words"),
    [
        ([{"pooling_mode_weightedmean_tokens": True}], {}, "pooling_mode_weightedmean_tokens"),
        ([{"pooling_mode": "median"}], {}, "pooling_mode"),
        ([{"pooling_mode": "cls"}, "LSTM"], {}, "LSTM"),
        ([{"pooling_mode": "cls"}], {"pooling": ""}, "pooling must be"),
        ([{"pooling_mode": "cls"}], {"max_length": 41}, "max_length"),
    ],
)
def test_refusals_name_their_cause(bert, tmp_path, stages, options, words):
    add_stages(tmp_path, *stages)
    with pytest.raises(sw.ShapewrightError, match=words):
        sw.Embedder(tmp_path, **options)


@pytest.mark.parametrize("repository", [costly("sentence-transformers/all-MiniLM-L6-v2")])
def test_a_published_checkpoint(repository):
    texts = ["A cat sleeps.", "", "Markets fell sharply on Monday. " * 70, "Größer ist besser!"]
    embedder = sw.Embedder(fetched(f"hf://{repository}"))
    reference = AutoModel.from_pretrained(repository), AutoTokenizer.from_pretrained(repository)
    states = states_of(*reference, texts, truncation=True, max_length=256)
    assert_close(embedder(texts), unit_means(states))
