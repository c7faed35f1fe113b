"""A GGUF file's tokenizer, chat template and settings, and the commands that use them."""

import io
import json
import sys

import numpy as np
import pytest
from support.cli import run
from support.gguf_models import (
    PIECES,
    SETTINGS,
    TEXTS,
    Type,
    config_of,
    smollm_tokenizer,
    write_gguf,
)

import shapewright as sw
from shapewright.chat.settings import GenerationConfig
from shapewright.data.tokenizer import Tokenizer


def written(folder, **fields):
    fields = {key.replace("__", "."): value for key, value in fields.items()}
    return str(write_gguf(folder / "a.gguf", config_of(), fields=fields))


def test_the_tokenizer_is_the_one_that_the_file_was_made_from(tmp_path):
    for name in "tokenizer.json", "tokenizer_config.json", "chat_template.jinja":
        (tmp_path / name).write_text("another model's")
    tokenizer, original = Tokenizer(written(tmp_path)), smollm_tokenizer()
    for text in TEXTS:
        assert tokenizer.encode(text) == original.encode(text).ids
        assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=False) == text
    assert tokenizer.files.chat_template() == SETTINGS["chat_template"]
    assert tokenizer.files.special_tokens == {x: SETTINGS[x] for x in ("bos_token", "eos_token")}


def test_sentence_pieces_merge_by_score_and_fall_back_on_bytes(tmp_path):
    tokenizer, tokens = Tokenizer(written(tmp_path, **PIECES)), PIECES["tokenizer.ggml.tokens"]
    pieces = [tokens[n] for n in tokenizer.encode("the hen é</s>he")]
    assert pieces == ["<s>", "▁the", "▁", "h", "en", "▁", "<0xC3>", "<0xA9>", "</s>", "▁", "he"]
    assert all(tokenizer.decode(tokenizer.encode(text)) == text for text in TEXTS)


def test_the_settings_are_the_files(tmp_path):
    fields = {"general__sampling__temp": 0.5, "general__sampling__top_k": 7}
    path = written(tmp_path, **fields, tokenizer__ggml__eot_token_id=9)
    config = GenerationConfig(path)
    assert config.options({}) == {"temperature": 0.5, "top_k": 7}
    assert {*config.stop_tokens(Tokenizer(path))} == {1, 9}
    assert config.position_limit(sw.resolve_checkpoint(path)) == 64


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tokenizer__ggml__tokens": None}, "holds no tokenizer"),
        ({"tokenizer__ggml__model": "rwkv"}, "tokenizer of the kind 'rwkv'"),
        ({"tokenizer__ggml__pre": "new"}, "pre-tokenizer 'new'"),
        ({"tokenizer__ggml__merges": None}, "does not state tokenizer.ggml.merges"),
        ({"tokenizer__ggml__merges": ["no such"]}, "is malformed"),
        ({"tokenizer__ggml__token_type": [1]}, "token_type in .* must be 320 numbers"),
    ],
)
def test_a_tokenizer_that_cannot_be_made_is_refused(fields, words, tmp_path):
    with pytest.raises(sw.ShapewrightError, match=words):
        Tokenizer(written(tmp_path, **fields))


def test_chat_and_the_commands_take_a_file_alone(tmp_path, monkeypatch):
    config = config_of(width=32, tie_word_embeddings=False)
    path, tokenizer = (
        write_gguf(tmp_path / "a.gguf", config, lambda _: Type.Q4_0),
        smollm_tokenizer(),
    )
    chat, prompt = sw.Chat(path, max_new_tokens=4), "<|im_start|>user\nthe fox<|im_end|>"
    answer = chat.send("the fox")
    assert answer == tokenizer.decode(chat.model.generate([tokenizer.encode(prompt).ids], 4)[0])
    assert run("generate", path, "the fox", "-n", 4) == (0, f"{answer}\n", "")
    monkeypatch.setattr(sys, "stdin", io.StringIO("the fox\n"))
    assert run("chat", path, "-n", 4) == (0, f"{answer}\n", "")
    (report,) = json.loads(run("check", path, "--json").out)
    assert report["ok"]
    assert "transformer_block" in run("inspect", path).out
    np.save(tmp_path / "ids.npy", [[1, 2, 3]])
    assert run("run", path, tmp_path / "ids.npy", "--out", tmp_path / "logits.npy").status == 0
    assert np.load(tmp_path / "logits.npy").shape == (1, 3, 320)
    assert "tokens.weight.codes" in run("lower", path).out
