"""A GGUF file's vocabulary as a pipeline of the tokenizers library, which splits as llama.cpp."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from shapewright.diagnostics import listed
from shapewright.weights.gguf.header import Header

_KEY = "tokenizer.ggml"
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # kinds of token
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"

# A file names the rules that cut a text into words, but does not hold them.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LEAD, _BLANKS = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{_LEAD}\p{{L}}+"
_MARKS = r" ?[^\s\p{L}\p{N}]+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
_LLAMA3 = ("llama-bpe", "llama3", "llama-v3")
_SPLITS = {
    "default": [r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"],
    "gpt-2": [_GPT2],
    **{name: [rf"{_WORDS}|\p{{N}}{{1,3}}|{_MARKS}[\r\n]*|{_BLANKS}"] for name in _LLAMA3},
    **{
        name: [rf"{_WORDS}|\p{{N}}|{_MARKS}[\r\n]*|{_BLANKS}"]
        for name in ("qwen2", "deepseek-r1-qwen")
    },
    "smollm": [r"\p{N}", _GPT2],
    "tekken": [rf"{_CASED_WORDS}|\p{{N}}|{_MARKS}[\r\n/]*|{_BLANKS}"],
}
# These take a word whole if the vocabulary has it, and by default start a text with a token.
_FROM_TIKTOKEN = (*_LLAMA3, "tekken")
# A file has room for few ids, so the rest are known by their texts.
_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>")


def settings(header: Header) -> dict[str, Any]:
    """As in `tokenizer_config.json`."""
    tokens = _tokens(header)
    roles = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    ids = {role: _id_of(header, name, tokens) for role, name in roles.items()}
    return {
        **{f"{role}_token": tokens[number] for role, number in ids.items() if number is not None},
        "tokenizer_class": "PreTrainedTokenizerFast",
        "added_tokens_decoder": {},
        "chat_template": header.get("tokenizer.chat_template", str),
    }


def stop_tokens(header: Header) -> list[int]:
    tokens = _tokens(header)
    named = (_id_of(header, role, tokens) for role in ("eos", "eot", "eom"))
    known = (number for number, token in enumerate(tokens) if token in _ENDS)
    return sorted({*known, *(number for number in named if number is not None)})


def pipeline(header: Header) -> dict[str, Any]:
    """As in `tokenizer.json`."""
    tokens, model = _tokens(header), header.require(f"{_KEY}.model", str)
    if model not in ("gpt2", "llama"):
        fix = "those that are read are gpt2 and llama"
        raise header.unsupported(f"has a tokenizer of the kind {model!r:.60}", fix)
    vocabulary = {token: number for number, token in enumerate(tokens)}
    has_kinds = f"{_KEY}.token_type" in header.fields
    kinds = header.numbers(f"{_KEY}.token_type", len(tokens)) if has_kinds else []
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": number, "content": tokens[number], "special": kind != _USER_DEFINED, **flags}
        for number, kind in enumerate(kinds)
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) and tokens[number]
    ]
    if model == "gpt2":
        steps = _byte_pairs(header, vocabulary)
    else:
        steps = _sentence_pieces(header, vocabulary, tokens)
    return steps | {"added_tokens": added, "post_processor": _enclosing(header, tokens)}


def _byte_pairs(header: Header, vocabulary: Mapping[str, int]) -> dict[str, Any]:
    rules = header.get(f"{_KEY}.pre", str) or "default"
    if rules not in _SPLITS:
        fix = f"those that are known are {listed(_SPLITS)}"
        raise header.unsupported(f"has the pre-tokenizer {rules!r:.60}", fix)
    splits = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
        for each in _SPLITS[rules]
    ]
    flags = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    byte_level = {"type": "ByteLevel", **flags}
    model = {"vocab": vocabulary, "merges": header.texts(f"{_KEY}.merges")}
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]},
        "model": {"type": "BPE", "ignore_merges": rules in _FROM_TIKTOKEN, **model},
        "decoder": byte_level,
    }


def _sentence_pieces(
    header: Header, vocabulary: Mapping[str, int], tokens: Sequence[str]
) -> dict[str, Any]:
    """Of all pairs that make a token, that whose token has the best score is merged first."""
    scores = header.numbers(f"{_KEY}.scores", len(tokens))
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(vocabulary, key=lambda token: -scores[vocabulary[token]])
        for cut in reversed(range(1, len(token)))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = _id_of(header, "unknown", tokens)
    model = {"vocab": vocabulary, "merges": merges, "unk_token": tokens[unknown or 0]}
    before = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    after: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if header.get(f"{_KEY}.add_space_prefix", bool) is not False:
        before.append({"type": "Prepend", "prepend": _SPACE})
        after.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": before},
        "model": {"type": "BPE", "byte_fallback": True, **model},
        "decoder": {"type": "Sequence", "decoders": after},
    }


def _enclosing(header: Header, tokens: Sequence[str]) -> dict[str, Any]:
    """The step that puts special tokens around a text."""
    is_usual = header.fields[f"{_KEY}.model"] == "llama"
    is_usual |= header.get(f"{_KEY}.pre", str) in _FROM_TIKTOKEN
    ids = {}
    for role, default in ("bos", is_usual), ("eos", False):
        stated, number = header.get(f"{_KEY}.add_{role}_token", bool), _id_of(header, role, tokens)
        if (default if stated is None else stated) and number is not None:
            ids[role] = number
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    before, after = (
        [{"SpecialToken": {"id": role, "type_id": 0}}] * (role in ids) for role in ("bos", "eos")
    )
    return {
        "type": "TemplateProcessing",
        "single": [*before, first, *after],
        "pair": [first, second],
        "special_tokens": {r: {"id": r, "ids": [n], "tokens": [tokens[n]]} for r, n in ids.items()},
    }


def _tokens(header: Header) -> list[str]:
    if f"{_KEY}.tokens" not in header.fields or not (tokens := header.texts(f"{_KEY}.tokens")):
        raise header.unsupported("holds no tokenizer", "load it, and give Model.generate ids")
    return tokens


def _id_of(header: Header, role: str, tokens: Sequence[str]) -> int | None:
    """Converters write an id past the vocabulary for a token that there is none of."""
    number = header.get(f"{_KEY}.{role}_token_id", int)
    return number if number is not None and 0 <= number < len(tokens) else None
