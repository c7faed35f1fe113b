"""A folder of tokenizer files gives us the ids that it gives transformers."""

import json

import pytest
from support.published import checkpoint
from support.tokenizers import byte_tokenizer
from transformers import AutoTokenizer

from shapewright import ShapewrightError
from shapewright.cli.prompts import prompt_ids
from shapewright.data.tokenizer import Tokenizer
from shapewright.data.tokenizer_files import FAMILIES, TokenizerFiles

TEXT = "Héllo, the  CATS <b> {{ 7 }} 日本\n[MASK] <mask> <new> <s>x</s><|endoftext|>"
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
TURNS = "{% for m in messages %}{{ m.role }}:{{ m['content'] }}{{ eos_token }}{% endfor %}"
ROLES = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ unk_token }}|{{ image_token }}" + TURNS
TEMPLATES = [
    TURNS + "{% if add_generation_prompt %}assistant:{% endif %}",
    "{% if tools is not none %}T{% endif %}{% if documents is not none %}D{% endif %}.",
    "{{ tools is defined }}{{ documents is defined }}{{ enable_thinking is defined }}",
    "{% for m in messages %}\n  {% generation %}\n{{ m.content }}\n  {% endgeneration %}\n"
    "{% endfor %}",
    "{% set a = 1 %}{%- generation -%} {% set a = 2 %}{{ a }} {%- endgeneration -%}{{ a }}",
    "{{ messages | tojson }}{{ messages | tojson(indent=2, sort_keys=true) }}",
    "{{ messages | tojson(true) }}{{ messages | tojson(separators=(',', ':')) }}",
    "{{ strftime_now('%Y') }}{{ strftime_now(format='%C') }}",
    "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}{{ m.role }}{% break %}"
    "{% endfor %}.",
    "{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + 1 %}{% endfor %}"
    "{{ ns.n }}{{ dict(a=1) }}{{ range(2) | list }}",
    "{% macro say(m) %}{{ m.content.strip().split(' ')[0] | upper }}{% endmacro %}"
    "{{ say(messages[-1]) }}{{ messages | selectattr('role', 'eq', 'user') | list | length }}",
    "  {% if true %}\r\n é\r\n  {% endif %}\n{# a comment #}\nend\n",
]


def token(content, **options):
    flags = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
    return {"content": content, **flags, **options}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_bytes(text.encode())
    return str(folder)


def write_chat(folder, config, files=()):
    stored = {"tokenizer.json": byte_tokenizer().to_str(), "tokenizer_config.json": PLAIN | config}
    return write(folder, stored | dict(files))


def assert_same_chat(weights):
    ours, theirs = Tokenizer(weights), AutoTokenizer.from_pretrained(weights.removeprefix("hf://"))
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": TEXT}]
    for system, messages in (("Be brief.", turns), (None, turns[1:])):
        expected = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert prompt_ids(ours, TEXT, system, raw=False) == expected
    assert prompt_ids(ours, TEXT, None, raw=True) == theirs.encode(TEXT)


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_templates(template, tmp_path):
    assert_same_chat(write_chat(tmp_path, {"chat_template": template, "eos_token": "</s>"}))


@pytest.mark.parametrize(
    ("stated", "files"),
    [
        (None, {"chat_template.jinja": TURNS + "\r\n"}),
        ("old", {"chat_template.jinja": TURNS}),
        (None, {"chat_template.jinja": TURNS, "additional_chat_templates/tool_use.jinja": "no"}),
        ([{"name": "tool_use", "template": "no"}, {"name": "default", "template": TURNS}], {}),
        ({"rag": "no", "default": TURNS}, {}),
    ],
)
def test_where_a_template_is_stored(stated, files, tmp_path):
    assert_same_chat(write_chat(tmp_path, {"chat_template": stated}, files))


def test_named_templates_without_a_default(tmp_path):
    weights = write_chat(tmp_path, {"chat_template": [{"name": "rag", "template": TURNS}]})
    with pytest.raises(ValueError, match="no default"):
        AutoTokenizer.from_pretrained(weights).get_chat_template()
    with pytest.raises(ShapewrightError, match="is named default"):
        prompt_ids(Tokenizer(weights), TEXT, None, raw=False)


def test_control_tokens_that_a_checkpoint_bars_from_messages(tmp_path):
    config = {"chat_template": TURNS, "eos_token": "</s>", "sanitize_control_tokens": True}
    ours, theirs = Tokenizer(write_chat(tmp_path, config)), AutoTokenizer.from_pretrained(tmp_path)
    expected = theirs.apply_chat_template([{"role": "user", "content": "hi"}])["input_ids"]
    assert prompt_ids(ours, "hi", None, raw=False) == expected
    with pytest.raises(ShapewrightError, match="control token </s>"):
        prompt_ids(ours, TEXT, None, raw=False)


ADDED = {"256": token("<s>", special=True), "257": token("<new>", special=False, lstrip=True)}


@pytest.mark.parametrize(
    ("config", "roles", "added"),
    [
        ({"bos_token": "<s>", "eos_token": "</s>", "pad_token": None}, {}, {}),
        ({"eos_token": "</s>", "unk_token": "<b>", "bos_token": "<s>"}, {}, {}),
        ({"bos_token": token("<s>", __type="AddedToken")}, {}, {}),
        ({"eos_token": token("</s>", __type="AddedToken", lstrip=True), "bos_token": "x"}, {}, {}),
        ({}, {"bos_token": "<s>"}, {}),
        ({}, {"bos_token": token("<s>", lstrip=True), "additional_special_tokens": ["<b>"]}, {}),
        ({"bos_token": "<b>"}, {"bos_token": "<s>"}, {}),
        ({"bos_token": "<s>", "added_tokens_decoder": ADDED}, {"bos_token": "<b>"}, {}),
        ({"image_token": "<b>", "add_bos_token": True, "bos_token": "<s>"}, {}, {}),
        ({"extra_special_tokens": {"image_token": "<b>"}}, {}, {}),
        ({"extra_special_tokens": ["<b>", "<new>"]}, {}, {}),
        ({"additional_special_tokens": ["<b>"]}, {}, {}),
        ({"bos_token": "<s>"}, {}, {"<s>": 257, "<new>": 256}),
        ({"bos_token": "<s>", "split_special_tokens": True}, {}, {}),
    ],
)
def test_where_special_tokens_are_stored(config, roles, added, tmp_path):
    files = {"special_tokens_map.json": roles, "added_tokens.json": added}
    assert_same_chat(write_chat(tmp_path, config | {"chat_template": ROLES}, files))


@pytest.mark.parametrize(
    "files",
    [
        *({"config.json": {"model_type": kind}} for f in FAMILIES for kind in f.model_types),
        *(
            {"tokenizer_config.json": {"tokenizer_class": f"{name}Tokenizer"}}
            for family in FAMILIES
            for name in family.classes
        ),
        {"config.json": {"model_type": "llama"}},
    ],
    ids=str,
)
def test_the_special_tokens_of_a_family(files, tmp_path):
    stored = json.loads(byte_tokenizer().to_str()) | {"pre_tokenizer": None, "decoder": None}
    weights = write(tmp_path, files | {"tokenizer.json": stored})
    expected = AutoTokenizer.from_pretrained(weights).special_tokens_map
    assert TokenizerFiles(weights).special_tokens == expected


WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] hello Héllo héllo Hello the cat CAT ##s ##S , 日 日本 < >"
PAIRS = ["t h", "th e", "Ġ the", "l l"]
PIECES = ["<s>", "<pad>", "</s>", "<unk>", *sorted(byte_tokenizer().get_vocab())]
PIECES += [pair.replace(" ", "") for pair in PAIRS] + ["<mask>", "<|endoftext|>"]
WORD_PIECES = {"vocab.txt": WORDS.replace(" ", "\n") + "\n"}
BYTE_PAIRS = {
    "vocab.json": {piece: number for number, piece in enumerate(PIECES)},
    "merges.txt": "\n".join(["#version: 0.2", *PAIRS, ""]),
}


@pytest.mark.parametrize(
    ("files", "kind", "config"),
    [
        *((WORD_PIECES, kind, {}) for kind in FAMILIES[0].model_types),
        *((BYTE_PAIRS, kind, {}) for kind in FAMILIES[1].model_types + FAMILIES[2].model_types),
        (WORD_PIECES, "bert", {"do_lower_case": False}),
        (WORD_PIECES, "bert", {"strip_accents": False, "tokenize_chinese_chars": False}),
        (WORD_PIECES, "roberta", {"tokenizer_class": "BertTokenizerFast", "cls_token": "[MASK]"}),
        (WORD_PIECES | {"added_tokens.json": {"<new>": 19}}, "bert", {}),
        (BYTE_PAIRS, "gpt2", {"add_prefix_space": True, "add_bos_token": True}),
        (BYTE_PAIRS, "gpt2", {"add_eos_token": True}),
    ],
)
def test_bare_vocabularies(files, kind, config, tmp_path):
    configs = {"config.json": {"model_type": kind}, "tokenizer_config.json": config}
    weights = write(tmp_path, files | configs)
    ours, theirs = Tokenizer(weights), AutoTokenizer.from_pretrained(weights)
    assert ours.encode(TEXT) == (ids := theirs.encode(TEXT))
    assert ours.decode(ids) == theirs.backend_tokenizer.decode(ids)


def test_a_published_chat_model():
    assert_same_chat(checkpoint("smollm2_135m"))
