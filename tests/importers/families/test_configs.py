"""Each option of a config is implemented, refused by name, or changes no result."""

import json
import re

import numpy as np
import pytest
import transformers
from support.seeded_checkpoints import SMALL, edit_config, seeded_model

import shapewright as sw
from shapewright.importers.families import table
from shapewright.importers.families.config import Config

WITHOUT_EFFECT = re.compile(
    r"""
    .*(dropout|pdrop|layerdrop|drop_path).* | init.* | layerscale_value | mask_.* # Training
    | apply_spec_augment | sinusoidal_pos_embds | use_mask_token | problem_type
    | use_cache | pretraining_tp | chunk_size_feed_forward | reorder_and_upcast_attn | dtype # Speed
    | output_.* | return_dict | id2label | label2id | _name_or_path | transformers_version
    | .*_token_id | .*suppress_tokens | median_filter_width | is_encoder_decoder # Generating
    | summary_.* | pooler_.* | encoder_stride | classifier_proj_size | use_weighted_.* # Heads
    | _?out_(features|indices) | stage_names | apply_layernorm | reshape_hidden_states # Backbones
    """,
    re.VERBOSE,
)


def chosen(folder, options):
    (folder / "config.json").write_text(json.dumps(options))
    return table.choose(folder)


@pytest.mark.parametrize("kind", table.FAMILIES)
def test_no_option_of_transformers_is_overlooked(kind, tmp_path, monkeypatch):
    options = transformers.AutoConfig.for_model(kind).to_dict()
    options |= {"use_sliding_window": True} if "use_sliding_window" in options else {}
    if "rope_parameters" in options:
        options["rope_parameters"] |= {"rope_type": "yarn", "factor": 2}
    read, get = set(), Config.get
    monkeypatch.setattr(Config, "get", lambda *args: read.add(args[1]) or get(*args))
    monkeypatch.setattr("shapewright.importers.families.encoders.read_checkpoint", lambda _: {})
    chosen(tmp_path, options)
    left = {name for name in options.keys() - read if not WITHOUT_EFFECT.fullmatch(name)}
    assert left <= ({"max_window_layers"} if "layer_types" in read else set())


@pytest.mark.parametrize("kind", table.FAMILIES)
def test_what_a_config_leaves_out_has_the_default_of_transformers(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("shapewright.importers.families.encoders.read_checkpoint", lambda _: {})
    options = transformers.AutoConfig.for_model(kind).to_dict()
    few = {"depths": [1] * 4} if kind == "resnet" else {}
    few |= {name: 1 for name in options if re.fullmatch(r"(n|num|encoder)_\w*layers?", name)}
    few |= {"layer_types": None}
    whole, bare = (chosen(tmp_path, x | few).plan() for x in (options, {"model_type": kind}))
    assert whole.lower().roots == bare.lower().roots


@pytest.mark.parametrize("kind", table.FAMILIES)
def test_an_alias_replaces_the_option_that_it_stands_for(kind, tmp_path):
    for alias, option in transformers.AutoConfig.for_model(kind).attribute_map.items():
        aliased = chosen(tmp_path, {"model_type": kind, option: 2, alias: 4})
        assert aliased == chosen(tmp_path, {"model_type": kind, option: 4})


ROPE = {"factor": 2.0}


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "hidden_act", "mish"),
        ("bert", "add_cross_attention", True),
        ("bert", "pruned_heads", {"0": [1]}),
        ("bert", "architectures", ["BertForMultipleChoice"]),
        ("bert", "auto_map", {"AutoModel": "own.Model"}),
        ("llama", "quantization_config", {"quant_method": "gptq"}),
        ("llama", "rope_scaling", ROPE | {"type": "dynamic"}),
        ("llama", "rope_parameters", ROPE | {"rope_type": "longrope"}),
        ("llama", "rope_parameters", ROPE | {"rope_type": "yarn", "truncate": False}),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "is_causal", False),
        ("mistral", "layer_types", ["linear_attention"] * 32),
        ("t5", "feed_forward_proj", "gated-mish"),
        ("t5", "is_decoder", True),
        ("whisper", "scale_embedding", True),
        ("resnet", "layer_type", "preactivation"),
        ("dinov2", "image_size", [28, 56]),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(kind, option, value, tmp_path):
    with pytest.raises(sw.ShapewrightError, match=f"sets {option}") as caught:
        chosen(tmp_path, {"model_type": kind, option: value})
    assert caught.value.code == "E_UNSUPPORTED" and "from_torch" in caught.value.fix


@pytest.mark.parametrize("kind", table.FAMILIES)
def test_a_value_of_any_type_gives_arguments_or_a_coded_error(kind, tmp_path, monkeypatch):
    (tmp_path / "config.json").touch()
    monkeypatch.setattr("shapewright.importers.families.encoders.read_checkpoint", lambda _: {})
    options, refusals = transformers.AutoConfig.for_model(kind).to_dict(), 0
    for name in options:
        for value in None, "7", -1, 0.5, float("nan"), [], [[]], {"a": 1}, 10**30:
            monkeypatch.setattr(table, "companion_json", lambda *_, x={name: value}: options | x)
            try:
                table.choose(tmp_path)
            except sw.ShapewrightError:
                refusals += 1
    assert refusals


def test_an_unknown_family_points_to_from_torch(tmp_path):
    with pytest.raises(sw.ShapewrightError, match="'bart'") as caught:
        chosen(tmp_path, {"model_type": "bart"})
    assert "from_torch" in caught.value.fix


def test_the_configs_of_transformers_4_mean_the_same(tmp_path):
    rope = {"rope_type": "linear", "factor": 3.0, "rope_theta": 50.0}
    new = transformers.LlamaConfig(**SMALL["Llama"], rope_parameters=rope).to_dict()
    old = {name: x for name, x in new.items() if name != "rope_parameters"}
    old |= {"rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 3}}
    assert chosen(tmp_path, old) == chosen(tmp_path, new)


def test_a_head_that_the_weights_lack_is_never_random(tmp_path):
    seeded_model("BertModel").save_pretrained(tmp_path)
    edit_config(tmp_path, architectures=["BertForSequenceClassification"])
    with pytest.raises(sw.ShapewrightError, match="classifier") as caught:
        sw.load(tmp_path)
    assert caught.value.code == "E_WEIGHTS"


def test_optional_inputs_may_be_left_out_also_once_saved(tmp_path):
    seeded_model("BertModel", num_hidden_layers=1).save_pretrained(tmp_path)
    model, ids = sw.load(tmp_path), np.array([[4, 9, 7]])
    model.save(tmp_path / "own.safetensors")
    expected = model(ids, np.ones_like(ids), np.zeros_like(ids))
    for each in model, sw.load(tmp_path / "own.safetensors"):
        np.testing.assert_array_equal(each(input_ids=ids), expected)
