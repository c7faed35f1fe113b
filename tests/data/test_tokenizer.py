"""These need no transformers, so that they also run with a release of tokenizers that it bars."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from shapewright import ShapewrightError
from shapewright.data.tokenizer import Tokenizer

SPACE, A = 256, 257
# Llama's kind: what the vocabulary lacks is spelled in bytes.
BYTE_FALLBACK = {
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    "model": {
        "type": "BPE",
        "vocab": {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": SPACE, "a": A},
        "merges": [],
        "byte_fallback": True,
    },
    "decoder": {
        "type": "Sequence",
        "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ],
    },
}


@pytest.fixture
def tokenizer(tmp_path):
    cut = {"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(BYTE_FALLBACK | {"truncation": cut}))
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    return Tokenizer(str(tmp_path))


def test_text_is_encoded_whole(tokenizer, tmp_path):
    assert tokenizer.encode("a é</s>") == [A, SPACE, 0xC3, 0xA9, 258]
    assert (tokenizer.vocabulary_size, tokenizer.id_of("</s>"), tokenizer.id_of("b")) == (
        258,
        258,
        None,
    )
    assert tokenizer.added_tokens() == ["</s>"]
    assert tokenizer.decode([A, 258]) == "a"
    assert tokenizer.decode([A, 258], skip_special_tokens=False) == "a</s>"
    (tmp_path / "tokenizer_config.json").write_text(
        '{"eos_token": "</s>", "split_special_tokens": true}'
    )
    assert Tokenizer(str(tmp_path)).encode("</s>") == list(b"</s>")


def test_threads_may_encode_at_once(tokenizer):
    texts = ["a é" * 50] * 50
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(tokenizer.encode_all, [texts] * 8)) == [tokenizer.encode_all(texts)] * 8
        )


@pytest.mark.parametrize("prompt", ["안녕", "a", "🙂🙂", "a ", "a\ufffd", "a</s>"])
@pytest.mark.parametrize("text", ["하세요", " naïve 日本 🙂!"])
def test_a_continuation_comes_a_character_at_a_time(tokenizer, prompt, text):
    pieces = tokenizer.continuation(tokenizer.encode(prompt), tokenizer.encode(text))
    assert list(filter(None, pieces)) == list(text)


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ([*"하".encode(), 0xFF, A, SPACE, *"요".encode()], "하\ufffda 요"),
        ([A, 0xED, 0x95], "a\ufffd\ufffd"),
        ([A, 9999, A], "aa"),
    ],
)
def test_stray_bytes_spoil_only_themselves(tokenizer, tokens, text):
    assert "".join(tokenizer.continuation(tokenizer.encode("안녕"), tokens)) == text


def test_bare_vocabularies(tmp_path):
    (tmp_path / "vocab.json").write_text('{"a": 0, "b": 1, "\\u0120": 2, "ab": 3}')
    (tmp_path / "merges.txt").write_text("#version: 0.2\na b\n")
    assert Tokenizer(str(tmp_path)).encode("ab a<|endoftext|>") == [3, 2, 0, 4]
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] cafe ##s"
    (tmp_path / "vocab.txt").write_bytes(words.replace(" ", "\r\n").encode("utf-8-sig"))
    assert Tokenizer(str(tmp_path)).encode("Cafés [MASK] tea") == [2, 5, 6, 4, 1, 3]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "has no tokenizer.json"),
        ({"tokenizer.json": '{"model": 1}'}, "is malformed"),
        ({"vocab.txt": "a\nb"}, "[CLS]"),
        ({"vocab.txt": "a", "config.json": '{"model_type": "esm"}'}, "its tokenizer (esm) needs"),
        ({"tokenizer_config.json": '{"tokenizer_class": "T5Tokenizer"}'}, "(T5Tokenizer) needs"),
    ],
)
def test_what_is_no_tokenizer(files, said, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ShapewrightError, match="E_FILE") as caught:
        Tokenizer(str(tmp_path))
    assert said in caught.value.message
