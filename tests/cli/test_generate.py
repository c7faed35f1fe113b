import json
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import save_file
from support.cli import run
from support.extent import costly
from support.published import checkpoint, fetched
from support.tokenizers import byte_tokenizer

import shapewright as sw
from shapewright.data.tokenizer import Tokenizer
from shapewright.weights import load_state

SOURCE = "input(ids=int64[B, T])\nembedding(ids, 256, 8)\npos_embed(40)\ngru(8)\nlinear(256)"
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.hndl").write_text(SOURCE)
    save_file(load_state(sw.resolve(SOURCE), seed=0), "model.safetensors")
    byte_tokenizer().save("tokenizer.json")


def generate(*words):
    return run("generate", "net.hndl", "--weights", ".", *words)


def continuation(text, count, **options):
    model = sw.compile(sw.resolve(SOURCE), ".")
    return model.generate([byte_tokenizer().encode(text).ids], count, **options)[0].tolist()


def test_a_prompt_is_continued_up_to_an_end_token():
    tokens = continuation("abc", 12, temperature=3, top_k=50, seed=5)
    words = "abc", "-n", 12, "--temperature", 3, "--top-k", 50, "--seed", 5
    assert generate(*words) == (0, byte_tokenizer().decode(tokens) + "\n", "")
    Path("generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[4]]}))
    assert generate(*words).out == byte_tokenizer().decode(tokens[: tokens.index(tokens[4])]) + "\n"


def test_a_text_ends_before_a_stop_string():
    words = "abc", "-n", 30, "--min-p", 0.1, "--repetition-penalty", 2, "--seed", 1
    whole = byte_tokenizer().decode(
        continuation("abc", 30, min_p=0.1, repetition_penalty=2, seed=1)
    )
    stop = next(letter for letter in whole[3:] if letter.isalnum())
    assert generate(*words, "--stop", "never", "--stop", stop).out == whole.split(stop)[0] + "\n"


@pytest.mark.parametrize("address", [costly("hf://google/flan-t5-small")])
def test_an_encoder_decoder_takes_the_prompt_in_its_encoder(address):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    text, name = "Translate to German: How old are you?", fetched(address).removeprefix("hf://")
    tokenizer = AutoTokenizer.from_pretrained(name)
    ids = AutoModelForSeq2SeqLM.from_pretrained(name).generate(
        **tokenizer(text, return_tensors="pt")
    )
    assert run("generate", address, text) == (0, tokenizer.decode(ids[0], True) + "\n", "")


def test_a_chat_template_wraps_the_prompt_and_leaves_it_text():
    settings = {"chat_template": TEMPLATE, "eos_token": {"content": "|"}}
    Path("tokenizer_config.json").write_text(json.dumps(settings))
    chat = generate("{{ 7 }}", "--system", "hi", "-n", 5, "--stats")
    assert chat.out == generate("s:hi|u:{{ 7 }}|", "--raw", "-n", 5).out
    assert chat.err.startswith("15 tokens in the prompt, 5 new")


@pytest.mark.parametrize(
    "template", ["{{ messages.append(1) }}", "{% if %}", "{{ raise_exception('no') }}"]
)
def test_a_template_that_fails(template):
    Path("chat_template.jinja").write_text(template)
    status, out, err = generate("abc")
    assert (status, out) == (1, "")
    assert "chat template" in err and "--raw" in err


def test_the_position_limit():
    status, _, err = generate("a" * 38)
    assert (status, err) == (0, "note: stopped at the limit of 40 positions\n")
    assert "41 tokens, but the network takes at most 40" in generate("a" * 41).err
    Path("config.json").write_text('{"max_position_embeddings": 10}')
    assert "at most 10 positions" in generate("a" * 11).err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([""], 1, "prompt is empty"),
        (["a\udcff"], 1, "UTF-8"),
        (["a", "--top-p", "2"], 1, "top_p"),
        (["a", "--system", "b"], 2, "no chat template"),
    ],
)
def test_faulty_commands(words, status, message):
    outcome = generate(*words)
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err


def test_an_interrupt_ends_the_line(monkeypatch):
    def interrupted(*_):
        yield "so far"
        raise KeyboardInterrupt

    monkeypatch.setattr(Tokenizer, "continuation", interrupted)
    assert generate("abc") == (130, "so far\n", "")


def test_a_published_model_needs_neither_torch_nor_transformers():
    script = "import sys; sys.modules.update(torch=None, transformers=None)\n"
    script += "from shapewright.cli import main; main()"
    words = ["generate", "zoo:distilgpt2", "--weights", checkpoint("distilgpt2"), "-", "-n", "4"]
    command = [sys.executable, "-c", script, *words]
    done = subprocess.run(command, input="1, 2, 3, 4,", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, " 5, 6,\n"), done.stderr


def test_missing_weights_are_named_for_a_network_of_the_zoo():
    outcome = run("generate", "zoo:distilgpt2", "hello")
    assert outcome.status == 1
    assert "give --weights hf://distilbert/distilgpt2" in outcome.err
