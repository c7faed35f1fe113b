"""What is read from a head's logits, with a tokenizer like XLM-R's."""

import numpy as np
import pytest
import tokenizers

from shapewright.data.tokenizer import Tokenizer
from shapewright.pipelines import readings

PIECES = ["<s>", "</s>", "<unk>", "▁", "▁Jean", "Émile", "(", "▁a", "▁b"]


@pytest.fixture
def tokenizer(tmp_path):
    made = tokenizers.Tokenizer(tokenizers.models.Unigram([(x, -1.0) for x in PIECES], 2))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    made.decoder = tokenizers.decoders.Metaspace()
    made.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    made.add_special_tokens(PIECES[:3])
    made.save(str(tmp_path / "tokenizer.json"))
    return Tokenizer(str(tmp_path), max_length=12)


@pytest.mark.parametrize(
    ("text", "classes", "expected"),
    [
        ("Jean Émile a", [0, 1, 2, 0, 0, 0], ["Jean Émile"]),
        ("a Émile a", [0, 0, 1, 0, 0, 0], ["Émile"]),
        ("a ( Jean", [0, 0, 0, 1, 1, 0], ["Jean"]),
    ],
)
def test_a_word_may_begin_with_a_token_that_is_only_its_space(tokenizer, text, classes, expected):
    logits, labels = np.eye(3)[classes], ["O", "B-PER", "I-PER"]
    found = readings.entities(logits, tokenizer.encode(text), labels, tokenizer, text)
    assert [each["text"] for each in found] == expected


@pytest.mark.parametrize("length", [1, 4, 8, 20])
def test_the_passage_is_found_though_the_question_was_cut(tokenizer, length):
    pair = " ".join("a" * length), "b a a a a a a a"
    ((ids, _),) = tokenizer.encode_all([pair])
    logits = np.zeros((len(ids), 2))
    logits[:-1] = np.arange(len(ids) - 1, 0, -1)[:, None]  # The first that it may take wins.
    assert readings.answer(logits, ids, tokenizer, pair)["text"] == "b"
