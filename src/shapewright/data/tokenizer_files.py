"""Reads the files in which transformers stores a tokenizer, in their old and new layouts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shapewright.diagnostics import ShapewrightError, read_source
from shapewright.weights import companion, companion_json


@dataclass(frozen=True)
class _Family:
    """Tokenizers that work alike, and the special tokens that their configs may leave out."""

    classes: tuple[str, ...] = ()
    model_types: tuple[str, ...] = ()
    tokens: Mapping[str, str] = field(default_factory=dict)


def _tokens(**by_role: str) -> dict[str, str]:
    return {f"{role}_token": token for role, token in by_role.items()}


_END = "<|endoftext|>"
_BERT = _Family(
    ("Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert"),
    ("bert", "distilbert", "electra", "mobilebert", "squeezebert"),
    _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]"),
)
_GPT2 = _Family(("GPT2",), ("gpt2", "gpt_neo"), _tokens(bos=_END, eos=_END, unk=_END))
_ROBERTA = _Family(
    ("Roberta", "Bart", "Longformer"),
    ("roberta", "bart", "longformer"),
    _tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>"),
)
FAMILIES = (
    _BERT,
    _GPT2,
    _ROBERTA,
    _Family(("Llama",), (), _tokens(bos="<s>", eos="</s>", unk="<unk>")),
    _Family(
        ("Gemma",),
        ("gemma",),
        _tokens(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>"),
    ),
    _Family(("Qwen2",), ("qwen2",), _tokens(eos=_END, unk=_END, pad=_END)),
)
# Tokens that the vocabulary lacks get their ids in this order.
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_TOKEN_LISTS = ("additional_special_tokens", "extra_special_tokens")
_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class TokenizerFiles:
    """The tokenizer beside a checkpoint, as plain data."""

    def __init__(self, weights: str) -> None:
        self.weights = weights
        self.settings = companion_json(weights, "tokenizer_config.json", "warn")
        # Before the config listed the added tokens, another file had the last word on their roles.
        self._is_old_layout = "added_tokens_decoder" not in self.settings
        if self._is_old_layout:
            self.settings |= companion_json(weights, "special_tokens_map.json")

    @cached_property
    def special_tokens(self) -> dict[str, str]:
        """By role, such as `eos_token`."""
        return {role: token["content"] for role, token in self._by_role().items()}

    def chat_template(self) -> str | None:
        template = self.settings.get("chat_template")
        if path := companion(self.weights, "chat_template.jinja", "ignore" if template else "warn"):
            return read_source(path, code="E_FILE").text
        if isinstance(template, list):
            template = {e.get("name"): e.get("template") for e in template if isinstance(e, dict)}
        if isinstance(template, dict) and template:
            if "default" not in template:
                raise ShapewrightError(
                    "E_FILE",
                    f"none of the chat templates of {self.weights} is named default",
                    fix="save the one to use as chat_template.jinja, or give --raw",
                )
            template = template["default"]
        return template if isinstance(template, str) else None

    def added_tokens(self) -> list[dict[str, Any]]:
        """Tokens that are matched whole, as arguments of `AddedToken`, in the order of new ids."""
        special = list(self._by_role().values())
        for key in _TOKEN_LISTS:
            if isinstance(self.settings.get(key), list):
                special += filter(None, map(_special_token, self.settings[key]))
        by_id = self.settings.get("added_tokens_decoder", {})
        if self._is_old_layout:
            texts = {token["content"] for token in special}
            by_id = {
                number: {"content": text, "special": text in texts}
                for text, number in companion_json(self.weights, "added_tokens.json").items()
            }
        listed = [by_id[number] for number in sorted(by_id, key=int)]
        tokens: dict[str, dict[str, Any]] = {}
        for token in listed + special:
            options = {key: token[key] for key in _TOKEN_OPTIONS if key in token}
            tokens.setdefault(token["content"], {"content": token["content"], **options})
        return list(tokens.values())

    def pipeline(self) -> dict[str, Any]:
        """The contents of `tokenizer.json`, or what they would be for a bare vocabulary."""
        if stored := companion_json(self.weights, "tokenizer.json"):
            return stored
        family = self._family if self._name else None
        if family in (_BERT, None) and (lines := self._lines("vocab.txt")):
            return self._word_pieces(lines)
        if family in (_GPT2, _ROBERTA, None) and (lines := self._lines("merges.txt")):
            return self._byte_pairs(lines)
        problem = f"{self.weights} has no tokenizer.json"
        if self._name and family not in (_BERT, _GPT2, _ROBERTA):
            problem += f", which its tokenizer ({self._name}) needs"
        raise ShapewrightError(
            "E_FILE",
            problem,
            fix="copy it there, or write it with transformers: "
            "AutoTokenizer.from_pretrained(...).save_pretrained(...)",
        )

    def _by_role(self) -> dict[str, dict[str, Any]]:
        stated = {role: token for role, token in self.settings.items() if role.endswith("_token")}
        if isinstance(extra := self.settings.get("extra_special_tokens"), dict):
            stated |= extra
        tokens = {**dict.fromkeys(_ROLES), **self._family.tokens, **stated}
        return {role: found for role, token in tokens.items() if (found := _special_token(token))}

    @cached_property
    def _name(self) -> str:
        if name := self.settings.get("tokenizer_class"):
            return str(name)
        model = companion_json(self.weights, "config.json")
        return str(model.get("tokenizer_class") or model.get("model_type") or "")

    @cached_property
    def _family(self) -> _Family:
        name = self._name.removesuffix("Fast").removesuffix("Tokenizer")
        if not name and not companion(self.weights, "tokenizer.json"):
            return _BERT if companion(self.weights, "vocab.txt") else _GPT2
        return next((f for f in FAMILIES if name in f.classes + f.model_types), _Family())

    def _lines(self, name: str) -> list[str]:
        path = companion(self.weights, name)
        return read_source(path, code="E_FILE").text.rstrip("\n").split("\n") if path else []

    def _word_pieces(self, lines: list[str]) -> dict[str, Any]:
        vocabulary = {line.rstrip(): number for number, line in enumerate(lines)}
        return {
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": self.settings.get("tokenize_chinese_chars", True),
                "strip_accents": self.settings.get("strip_accents"),
                "lowercase": self.settings.get("do_lower_case", True),
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {
                "type": "WordPiece",
                "vocab": vocabulary,
                "unk_token": self.special_tokens["unk_token"],
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
            },
            "post_processor": self._enclosing(vocabulary, ["cls_token"], ["sep_token"]),
            "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        }

    def _byte_pairs(self, lines: list[str]) -> dict[str, Any]:
        vocabulary = companion_json(self.weights, "vocab.json")
        merges = [line for line in lines if line and not line.startswith("#version")]
        before, after = (
            [f"{role}_token"] if self.settings.get(f"add_{role}_token") else []
            for role in ("bos", "eos")
        )
        if self._family is _ROBERTA:
            before, after = ["cls_token"], ["sep_token"]
        byte_level = {
            "type": "ByteLevel",
            "add_prefix_space": self.settings.get("add_prefix_space", False),
            "trim_offsets": True,
        }
        return {
            "pre_tokenizer": byte_level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
            "post_processor": self._enclosing(vocabulary, before, after),
            "decoder": byte_level,
        }

    def _enclosing(
        self, vocabulary: Mapping[str, int], before: list[str], after: list[str]
    ) -> dict[str, Any]:
        """The step that puts the special tokens of these roles around a text."""
        tokens = {role: self.special_tokens[role] for role in before + after}
        marks = [{"SpecialToken": {"id": token, "type_id": 0}} for token in tokens.values()]
        first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
        opening, closing = marks[: len(before)], marks[len(before) :]
        between = closing if self._family is _ROBERTA else [] if closing else opening
        latter = [*between, second, *closing]
        if self._family is not _ROBERTA:
            latter = [{kind: piece | {"type_id": 1}} for x in latter for kind, piece in x.items()]
        return {
            "type": "TemplateProcessing",
            "single": [*opening, first, *closing],
            "pair": [*opening, first, *closing, *latter],
            "special_tokens": {
                token: {"id": token, "ids": [vocabulary[token]], "tokens": [token]}
                for token in tokens.values()
            },
        }


def _special_token(stored: Any) -> dict[str, Any] | None:
    """A token is stored as its text, or as an object that also says how it is matched."""
    token = stored if isinstance(stored, dict) else {"content": stored}
    return token | {"special": True} if isinstance(token.get("content"), str) else None
