"""`Chat` and the `chat` command."""

import copy
import io
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.cli import run
from support.extent import costly
from support.published import checkpoint
from support.tokenizers import byte_tokenizer

import shapewright as sw
from shapewright.chat.settings import GenerationConfig
from shapewright.data.tokenizer import Tokenizer
from shapewright.native.sequences import NativeSequences
from shapewright.weights import load_state

SOURCE = """
input(ids=int64[B, T])
linear(attention(pos_embed(embedding(ids, 256, 8), 90), 2, causal=True), 94)
"""  # The first 94 tokens are the letters of ASCII, so answers are tokenised as they were made.
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}|{% endfor %}a:"
DRAWS = {"temperature": 3, "seed": 2}


def weights():
    """Large enough that an answer depends on every token before it."""
    random, state = np.random.default_rng(0), load_state(sw.resolve(SOURCE), seed=0)
    return {key: random.normal(0, 0.8, x.shape).astype("f") for key, x in state.items()}


@pytest.fixture(scope="module")
def model():
    return sw.compile(sw.resolve(SOURCE), weights())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.hndl").write_text(SOURCE)
    save_file(weights(), "model.safetensors")
    byte_tokenizer().save("tokenizer.json")
    Path("chat_template.jinja").write_text(TEMPLATE)


def configure(**settings):
    Path("generation_config.json").write_text(json.dumps(settings))


def continuation(model, text, count, **options):
    tokenizer = byte_tokenizer()
    return tokenizer.decode(model.generate([tokenizer.encode(text).ids], count, **options)[0])


def talk(monkeypatch, text, *words):
    monkeypatch.setattr(sys, "stdin", io.StringIO(text) if isinstance(text, str) else text)
    return run("chat", "net.hndl", "--weights", ".", "-n", 4, *words)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alike_without_the_files(model, duplicate):
    chat = sw.Chat(".", model=model, system="be", max_new_tokens=5, **DRAWS)
    chat.send("one")
    Path("tokenizer.json").unlink()
    twin = duplicate(chat)
    assert twin.send("two") == chat.send("two")
    assert twin.messages == chat.messages and twin.messages is not chat.messages


def test_a_second_turn_computes_only_its_new_tokens(model, monkeypatch):
    chat = sw.Chat(".", model=model, system="be", max_new_tokens=5, **DRAWS)
    first = chat.send("{{ 7 }}")
    assert first == continuation(model, "s:be|u:{{ 7 }}|a:", 5, **DRAWS)
    expected = continuation(model, f"s:be|u:{{{{ 7 }}}}|a:{first}|u:é|a:", 3, **DRAWS)
    counts, feed = [], NativeSequences.feed
    monkeypatch.setattr(
        NativeSequences, "feed", lambda self, x: counts.append(x["ids"].size) or feed(self, x)
    )
    assert list(chat.stream("é", max_new_tokens=3)) == list(expected)
    assert counts == [1 + len("|u:é|a:".encode()), 1, 1]
    assert [each["content"] for each in chat.messages] == ["be", "{{ 7 }}", first, "é", expected]
    assert (chat.usage.cached_tokens, chat.usage.ending) == (22, "max_new_tokens")


def test_edits_forks_and_abandoned_answers(model):
    chat = sw.Chat(".", model=model, system="be", max_new_tokens=6, **DRAWS)
    piece = next(chat.stream("one"))
    twin = chat.fork()
    chat.messages[1]["content"] = "two"
    for each, said in (chat, "two"), (twin, "one"):
        assert each.send("x") == continuation(model, f"s:be|u:{said}|a:{piece}|u:x|a:", 6, **DRAWS)
    chat.reset()
    assert chat.send("x") == continuation(model, "s:be|u:x|a:", 6, **DRAWS)


def test_an_answer_ends_before_its_first_stop(model):
    whole = continuation(model, "u:a|a:", 30, **DRAWS)
    near_misses = [whole[1:4] + "é", whole[-2:] + "é"]
    for stops, end in ([whole[9:12], whole[20:22]], 9), (whole[0], 0), (near_misses, 30):
        chat = sw.Chat(".", model=model, max_new_tokens=30, stop_strings=stops, **DRAWS)
        assert chat.send("a") == whole[:end] == chat.messages[1]["content"]
        assert chat.usage.ending == ("stop" if end < 30 else "max_new_tokens")
    configure(eos_token_id=byte_tokenizer().encode(whole[7]).ids)
    assert sw.Chat(".", model=model, **DRAWS).send("a") == whole[: whole.index(whole[7])]


def test_the_checkpoints_settings_apply_unless_replaced(model):
    own = {"temperature": 2.0, "top_p": 0.8, "repetition_penalty": 1.5}
    configure(do_sample=True, max_new_tokens=9, **own)
    chat, prompt = sw.Chat(".", model=model, seed=1), "u:a|a:"
    assert chat.fork().send("a") == continuation(model, prompt, 9, top_k=50, seed=1, **own)
    assert chat.send("a", temperature=0) == continuation(model, prompt, 9, repetition_penalty=1.5)
    configure(do_sample=True, top_k=0)
    assert GenerationConfig(".").options({}) == {"temperature": 1, "top_k": None}
    configure(temperature=2.0, num_beams=4, typical_p=1.0)
    assert GenerationConfig(".").options({}) == {}
    with pytest.warns(UserWarning, match="without the checkpoint's num_beams$"):
        sw.Chat(".", model=model)
    configure(do_sample=True, top_p=7)
    with pytest.raises(sw.ShapewrightError, match=r"generation settings of \. .*top_p"):
        sw.Chat(".", model=model)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("a" * 90, {}, "at most 90 positions"),
        (["a"], {}, "must be a text"),
        ("\udcff", {}, "UTF-8"),
        ("a", {"stop_strings": [""]}, "stop_strings"),
        ("a", {"max_new_tokens": -1}, "max_new_tokens"),
        ("a", {"do_sample": True}, "no option do_sample"),
    ],
)
def test_a_faulty_turn_changes_nothing(model, text, options, words):
    chat = sw.Chat(".", model=model, max_new_tokens=2)
    first = chat.send("b")
    with pytest.raises(sw.ShapewrightError, match=words):
        chat.stream(text, **options)
    assert chat.send("c") == continuation(model, f"u:b|a:{first}|u:c|a:", 2)


def test_wrong_arguments_are_refused_at_once(model):
    for source, options, words in [
        (model, {}, "path or address"),
        (".", {"model": "model.safetensors"}, "must be a Model"),
        (".", {"model": model, "stop_tokens": "</s>"}, "stop_tokens"),
    ]:
        with pytest.raises(sw.ShapewrightError, match=words):
            sw.Chat(source, **options)


def test_an_iterator_of_ids_serves_every_turn(model):
    chat = sw.Chat(".", model=model, max_new_tokens=2, suppress_tokens=iter(range(1, 94)))
    assert chat.send("a") == chat.send("b") == byte_tokenizer().decode([0, 0])


def test_no_setting_of_transformers_is_overlooked():
    from transformers import GenerationConfig as Theirs

    without_effect = r"""
        .*(assistant|cache|compile|output|return|_config|lookup|lookbehind).* | transformers_version
        | low_memory | prefill_chunk_size | max_matching_ngram_size | speculation_type | use_mtp
        | .*_token_id | renormalize_logits | remove_invalid_values
        | early_stopping | length_penalty | num_beam_groups | diversity_penalty # With beams alone
        | max_length | max_time # A chat has its own limit
    """
    names = Theirs().to_dict().keys()
    configure(**dict.fromkeys(names, 7))
    config = GenerationConfig(".")
    left = names - {"do_sample", *config.options({}), *re.findall(r"\w+", config.ignored)}
    assert not [name for name in left if not re.fullmatch(without_effect, name, re.VERBOSE)]


def test_the_end_token_of_the_network_serves_only_for_want_of_another():
    Path("config.json").write_text('{"eos_token_id": 2}')
    for stated, expected in (0, [0]), (None, [2]):
        configure(eos_token_id=stated)
        assert GenerationConfig(".").stop_tokens(Tokenizer(".")) == expected


def test_whole_numbers_may_be_written_with_a_point():
    configure(eos_token_id=[2.0, 7.0], max_new_tokens=3.0)
    config = GenerationConfig(".")
    assert config.stop_tokens(Tokenizer(".")) == [2, 7]
    assert repr(config.options({})) == "{'max_new_tokens': 3}"


def test_a_checkpoint_with_no_template_is_refused_before_its_weights_are_read(monkeypatch):
    Path("chat_template.jinja").unlink()
    Path("model.safetensors").unlink()
    with pytest.raises(sw.ShapewrightError, match="no chat template"):
        sw.Chat(".")
    assert "no chat template" in talk(monkeypatch, "a\n").err


def test_the_command_answers_each_line(model, monkeypatch):
    chat = sw.Chat(".", model=model, system="s", max_new_tokens=4, **DRAWS)
    first, second = chat.send("a"), chat.send("/b")
    assert first != second
    words = "--system", "s", "--temperature", 3, "--seed", 2, "--stats"
    outcome = talk(monkeypatch, "/undo\na\n\nc\n/undo\n/b\r\n/reset\na\n/exit\nd\n", *words)
    answers = outcome.out.splitlines()
    assert (outcome.status, answers[:1] + answers[2:]) == (0, [first, second, first])
    assert "21 tokens in the prompt (14 cached), 4 new" in outcome.err


def test_at_a_terminal_a_fault_or_an_interrupt_ends_only_the_turn(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def interrupted(*_):
        yield "so far"
        raise KeyboardInterrupt

    monkeypatch.setattr(Tokenizer, "continuation", interrupted)
    outcome = talk(monkeypatch, Terminal("a" * 90 + "\nb\nc\n"))
    assert (outcome.status, outcome.out) == (0, "> > so far\n> so far\n> \n")
    assert "at most 90 positions" in outcome.err
    assert talk(monkeypatch, "b\nc\n") == (130, "so far\n", "")


@pytest.mark.parametrize("name", [costly("smollm2_135m")])
def test_a_published_model_answers_as_in_transformers_without_it(name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    address, messages = checkpoint(name), []
    tokenizer = AutoTokenizer.from_pretrained(address.removeprefix("hf://"))
    reference = AutoModelForCausalLM.from_pretrained(address.removeprefix("hf://"), dtype="float32")
    for question in "What is the capital of France?", "And of Italy?":
        messages.append({"role": "user", "content": question})
        ids = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        new = reference.generate(**ids, max_new_tokens=12)[0, ids["input_ids"].shape[1] :]
        messages.append({"role": "assistant", "content": tokenizer.decode(new, True)})
    script = "import sys; sys.modules.update(torch=None, transformers=None)\n"
    script += "from shapewright.cli import main; main()"
    said = "".join(each["content"] + "\n" for each in messages[::2])
    command = [sys.executable, "-c", script, "chat", address, "-n", "12"]
    done = subprocess.run(command, input=said, capture_output=True, text=True)
    assert done.stdout == "".join(each["content"] + "\n" for each in messages[1::2]), done.stderr
