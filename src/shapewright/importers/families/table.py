"""Which definition serves each of transformers' classes, and with which head."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from shapewright import zoo
from shapewright.diagnostics import Note, ShapewrightError, listed
from shapewright.importers.families import decoders, encoders, vision
from shapewright.importers.families.config import USE_FROM_TORCH, Arguments, Config
from shapewright.plan import Plan
from shapewright.weights.locations import Location, companion, companion_json, is_gguf


class Family(NamedTuple):
    """`heads` maps the end of a class's name to the definition's `head`."""

    definition: str
    read: Callable[[Config], Arguments]
    prefix: str
    heads: Mapping[str, str]


_BARE = {"Model": "none"}
_CLASSIFIERS = _BARE | {"ForSequenceClassification": "sequence", "ForTokenClassification": "token"}
_DECODER = _CLASSIFIERS | {"ForCausalLM": "words", "LMHeadModel": "words"}
_ENCODER = _DECODER | {
    "ForMaskedLM": "words",
    "ForPreTraining": "words",
    "ForQuestionAnswering": "span_start",
}
_BOTH = _BARE | {"ForConditionalGeneration": "words", "WithLMHeadModel": "words"}
_IMAGE = _BARE | {"ForImageClassification": "image"}
_OF_T5S_DECODER = ("decoder_layers", "head", "tied", "scales_output")
_LABELLED = ("sequence", "token", "image")

FAMILIES = {
    "bert": Family("bert", encoders.bert, "Bert", _ENCODER),
    "camembert": Family("bert", encoders.xlm_roberta, "Camembert", _ENCODER),
    "dinov2": Family("dinov2", vision.dinov2, "Dinov2", _IMAGE),
    "distilbert": Family("distilbert", encoders.distilbert, "DistilBert", _ENCODER),
    "gpt2": Family("gpt", decoders.gpt2, "GPT2", _DECODER),
    "llama": Family("llama", decoders.llama, "Llama", _DECODER),
    "mistral": Family("llama", decoders.mistral, "Mistral", _DECODER),
    "qwen2": Family("llama", decoders.qwen2, "Qwen2", _DECODER),
    "qwen3": Family("llama", decoders.qwen3, "Qwen3", _DECODER),
    "resnet": Family("resnet", vision.resnet, "ResNet", _IMAGE),
    "roberta": Family("bert", encoders.roberta, "Roberta", _ENCODER),
    "t5": Family("t5", encoders.t5, "T5", _BOTH),
    "vit": Family("vit", vision.vit, "ViT", _IMAGE),
    "whisper": Family("whisper", encoders.whisper, "Whisper", _BOTH),
    "xlm-roberta": Family("bert", encoders.xlm_roberta, "XLMRoberta", _ENCODER),
}


class Choice(NamedTuple):
    """A definition of the zoo, and its arguments."""

    definition: str
    arguments: Arguments

    def encoder(self) -> Choice:
        """Without T5's decoder."""
        if self.definition != "t5":
            return self
        kept = {name: x for name, x in self.arguments.items() if name not in _OF_T5S_DECODER}
        return Choice("t5_encoder", kept)

    def plan(self, **options: Any) -> Plan:
        return zoo.plan(self.definition, **self.arguments | options)


def resolve_checkpoint(location: Location, **options: Any) -> Plan:
    """The plan of the checkpoint in a folder or at `hf://owner/repo`, from its `config.json`.

    The options are those of `zoo`, so the definition's arguments can be changed: `labels=3`.
    """
    options = {**(options.pop("arguments", None) or {}), **options}
    return choose(location, options.get("head")).plan(**options)


def address_of(location: Location) -> str:
    if not isinstance(location, str | os.PathLike):
        message = f"a checkpoint is a folder or hf://owner/repo, not a {type(location).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)
    return os.fspath(location)


def choose(location: Location, head: str | None = None) -> Choice:
    """What the checkpoint's config asks for. With `head`, its class does not matter."""
    location = address_of(location)
    if not is_gguf(location) and companion(location, "config.json") is None:
        fix = "give a model's folder, or hf://owner/repo"
        raise ShapewrightError("E_FILE", f"{location} has no config.json", fix=fix)
    config = Config(location, companion_json(location, "config.json"))
    if config.get("architecture") and not config.get("model_type"):
        return Choice("resnet", vision.timm_resnet(config) | {"head": "image"})
    family = _family(config)
    config.require(
        quantization_config=None,
        pruned_heads={},
        add_cross_attention=False,
        is_causal=True if family.heads is _DECODER else None,
        per_layer_config={},
    )
    if config.get("architectures") == ["T5EncoderModel"]:
        return Choice("t5_encoder", encoders.t5_encoder(config))
    arguments = family.read(config) | {"head": head or _head(config, family)}
    if arguments["head"] in _LABELLED:
        arguments |= {"labels": len(config.section("id2label").options) or 2}
        arguments |= config.sizes(labels="num_labels")
    return Choice(family.definition, arguments)


def _family(config: Config) -> Family:
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"{os.fspath(config.location)} is of the family {kind!r:.60}, which has no definition"
            if kind
            else f"the config of {os.fspath(config.location)} has no model_type",
            notes=[Note(f"the families are {listed(FAMILIES)}")],
            fix=USE_FROM_TORCH,
        )
    if any(name.startswith("AutoModel") for name in config.section("auto_map").options):
        raise config.unimplemented("auto_map", "a repository's own code is never run")
    return FAMILIES[kind]


def _head(config: Config, family: Family) -> str:
    names = config.get("architectures") or [f"{family.prefix}Model"]
    if not isinstance(names, list):
        raise config.malformed("architectures", "a list")
    # Checkpoints name the classes of kindred families, such as a RoBERTa's for an XLM-R.
    prefixes = [each.prefix for each in FAMILIES.values() if each.definition == family.definition]
    heads = {f"{p}{end}".lower(): head for p in prefixes for end, head in family.heads.items()}
    if (head := heads.get(str(names[0]).lower())) is None:
        known = listed(dict.fromkeys(family.heads.values()))
        raise config.unimplemented("architectures", f"the family's heads are {known}")
    return head
