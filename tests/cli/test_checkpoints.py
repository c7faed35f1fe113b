"""`run` on a checkpoint alone: what it says for each head, against transformers' pipelines."""

import csv
import json

import numpy as np
import pytest
import torch
from support.cli import run
from support.extent import costly
from support.published import CAT, fetched
from support.seeded_checkpoints import (
    Interpreted,
    first_output,
    seeded_model,
    sentences,
    with_tokenizer,
)
from support.training_runs import succeed
from transformers import pipeline

from shapewright import native

TEXTS = sentences(4)
MOODS = {"id2label": dict(enumerate(["sad", "calm", "glad"]))}


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setattr(native, "compile", Interpreted)


def reported(*words):
    return json.loads(succeed("run", *words, "--json").out)


def assert_ranked_alike(ours, theirs, key="label", own="name"):
    assert [x[own] for x in ours] == [x[key] for x in theirs]
    assert [x["probability"] for x in ours] == pytest.approx([x["score"] for x in theirs], abs=1e-5)


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_classes(interpreted, tmp_path, problem):
    options = MOODS | {"problem_type": problem}
    model, tokenizer = with_tokenizer(tmp_path, "BertForSequenceClassification", **options)
    theirs = pipeline("text-classification", model, tokenizer=tokenizer, top_k=None)(TEXTS)
    for entry, expected in zip(reported(tmp_path, *TEXTS), theirs, strict=True):
        assert_ranked_alike(entry["top"], expected)
    succeed("run", tmp_path, *TEXTS, "-o", tmp_path / "said.csv")
    rows = csv.DictReader((tmp_path / "said.csv").read_text().splitlines())
    for row, text, (best, *_) in zip(rows, TEXTS, theirs, strict=True):
        assert float(row.pop("probability")) == pytest.approx(best["score"], abs=1e-5)
        assert row == {"input": text, "prediction": best["label"]}
    (tmp_path / "a.txt").write_text(f"{TEXTS[0]}\r\n", "utf-16")
    best = theirs[0][0]
    printed = run("run", tmp_path, tmp_path / "a.txt", "--top", "1").out
    assert printed.startswith(f"{best['score']:6.1%}  {best['label']} (")
    assert "only .txt files" in run("run", tmp_path, tmp_path / "config.json").err
    assert "only .txt files" not in run("run", tmp_path, "w1. w2" * 999).err


@pytest.mark.parametrize("labels", [1, 3])
def test_labels_of_a_picture_that_do_not_compete(tmp_path, monkeypatch, labels):
    options = {"problem_type": "multi_label_classification"} if labels > 1 else {}
    seeded_model("ViTForImageClassification", num_labels=labels, **options).save_pretrained(
        tmp_path
    )
    logits = np.array([[2.0, 1.0, -1.0][:labels]], np.float32)
    monkeypatch.setattr(native, "compile", lambda *_, **__: lambda _: logits)
    (entry,) = reported(tmp_path, CAT)
    if labels == 1:
        assert entry["outputs"] == {"output": [2.0]}
    else:
        expected = 1 / (1 + np.exp(-logits[0]))
        assert [x["probability"] for x in entry["top"]] == pytest.approx(expected)


def test_pairs_are_scored_and_saved(interpreted, tmp_path):
    model, tokenizer = with_tokenizer(tmp_path, "BertForSequenceClassification", num_labels=1)
    texts = [*TEXTS[:3], "w1 w2 " * 50]
    options = {"padding": True, "truncation": True, "max_length": 40, "return_tensors": "np"}
    expected = first_output(model, tokenizer(texts[::2], texts[1::2], **options))
    _, out, err = run("run", tmp_path, *texts, "--pair", "--json", "-o", tmp_path / "y.npy")
    assert [x["score"] for x in json.loads(out)] == pytest.approx(expected.ravel(), abs=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)
    assert "only 40 tokens of input 2" in err
    assert "needs --pair" in run("run", tmp_path, *TEXTS).err
    assert "two at a time" in run("run", tmp_path, *TEXTS[:3], "--pair").err


def test_blanks(interpreted, tmp_path):
    model, tokenizer = with_tokenizer(tmp_path, "BertForMaskedLM")
    text = "w1 [MASK] w3 [MASK]"
    theirs = pipeline("fill-mask", model, tokenizer=tokenizer)(text)
    for ours, expected in zip(reported(tmp_path, text)[0]["blanks"], theirs, strict=True):
        assert_ranked_alike(ours, expected, "token", "index")
    assert "has no [MASK]" in run("run", tmp_path, "w1").err
    assert np.shape(reported(f'{tmp_path}(head="none")', "w1")[0]["outputs"]["output"]) == (3, 16)


@pytest.mark.parametrize("names", [["O", "B-A", "I-A", "B-B", "I-B"], ["O", "PER", "LOC"]])
def test_entities(interpreted, tmp_path, names):
    labels = {"id2label": dict(enumerate(names))}
    model, tokenizer = with_tokenizer(tmp_path, "BertForTokenClassification", **labels)
    texts, found = [f"W1s {text}. w9s" for text in sentences(8)], set()
    # Without its mean, a word's label depends on the word. Otherwise one label wins everywhere.
    logits = first_output(model, tokenizer([max(texts, key=len)], return_tensors="np"))
    model.classifier.bias.data -= torch.from_numpy(logits.mean((0, 1)))
    model.save_pretrained(tmp_path)
    tagger = pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first")
    for text, entry in zip(texts, reported(tmp_path, *texts), strict=True):
        assert_ranked_alike(entry["entities"], theirs := tagger(text), "entity_group")
        spans = [text[x["start"] : x["end"]] for x in theirs]
        assert [x["text"] for x in entry["entities"]] == spans
        found |= {x["entity_group"] for x in theirs}
    assert len(found) == 2


def test_an_answer_is_the_likeliest_span_of_the_passage(interpreted, tmp_path):
    model, tokenizer = with_tokenizer(tmp_path, "BertForQuestionAnswering")
    words = [f"W{n}" for n in range(10, 22)]
    with torch.no_grad():
        ends = model(**tokenizer(["w1 w2"], [" ".join(words)], return_tensors="pt"))
    starts, stops = ends.start_logits[0, 4:-1], ends.end_logits[0, 4:-1]
    _, first, last = max((starts[a] + stops[b], a, b) for b in range(12) for a in range(b + 1))
    (entry,) = reported(tmp_path, "w1 w2", " ".join(words))
    assert entry["answer"]["text"] == " ".join(words[first : last + 1])


def test_the_next_token(interpreted, tmp_path):
    model, tokenizer = with_tokenizer(tmp_path, "GPT2LMHeadModel")
    for text, entry in zip(TEXTS, reported(tmp_path, *TEXTS), strict=True):
        logits = first_output(model, tokenizer([text], return_tensors="np"))[0, -1]
        assert [x["index"] for x in entry["top"]] == np.argsort(-logits)[:5].tolist()


@pytest.mark.parametrize(
    ("repository", "words", "printed"),
    [
        costly(
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english", ["Superb."], "POSITIVE"
        ),
        costly("dslim/bert-base-NER", ["Ada Lovelace was born in London."], "PER  Ada Lovelace\n"),
        costly(
            "distilbert/distilbert-base-cased-distilled-squad",
            ["Where was Ada born?", "Ada Lovelace was born in London in 1815."],
            "%  London\n",
        ),
        costly("FacebookAI/roberta-base", ["The capital of France is <mask>."], "' Paris'"),
        costly(
            "google-t5/t5-small", ["translate English to German: Good morning."], "Guten Morgen"
        ),
        costly("sentence-transformers/all-MiniLM-L6-v2", ["A cat."], "float32[384]"),
        costly("microsoft/resnet-50", [CAT], "cat"),
        costly("timm/resnet18.a1_in1k", [CAT], "Egyptian cat"),
        costly("facebook/dinov2-small", [CAT], "float32[257, 384]"),
    ],
)
def test_published_checkpoints(repository, words, printed):
    status, out, err = run("run", fetched(f"hf://{repository}"), *words)
    assert (status, err) == (0, "") and printed in out
