"""Each family, head and option, against transformers on the checkpoint that it saved."""

import numpy as np
import pytest
from support.extent import costly
from support.seeded_checkpoints import assert_agrees, first_output, seeded_inputs, seeded_model

import shapewright as sw
from shapewright.ir.interpreter import interpret
from shapewright.native.arrays import with_defaults
from shapewright.weights import load_state

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 3.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 5}
THREE = {"num_labels": 3}

CASES = [
    ("BertModel", {}),
    ("BertModel", {"is_decoder": True, "hidden_act": "gelu_new", "layer_norm_eps": 0.01}),
    ("BertForMaskedLM", {"hidden_act": "relu"}),
    ("BertForMaskedLM", {"tie_word_embeddings": False, "hidden_act": "swish"}),
    ("BertForPreTraining", {"type_vocab_size": 3, "hidden_act": "quick_gelu"}),
    ("BertLMHeadModel", {"is_decoder": True, "hidden_act": "gelu_fast"}),
    ("BertForSequenceClassification", {"num_labels": 1}),
    ("BertForTokenClassification", THREE),
    ("BertForQuestionAnswering", {}),
    ("RobertaModel", {"pad_token_id": 2}),
    ("RobertaForMaskedLM", {"hidden_act": "relu"}),
    ("RobertaForSequenceClassification", THREE),
    ("RobertaForQuestionAnswering", {}),
    ("XLMRobertaForTokenClassification", {}),
    ("XLMRobertaForSequenceClassification", {}),
    ("CamembertModel", {}),
    ("DistilBertModel", {"sinusoidal_pos_embds": True}),
    ("DistilBertForMaskedLM", {"activation": "relu"}),
    ("DistilBertForMaskedLM", {"tie_word_embeddings": False}),
    ("DistilBertForSequenceClassification", THREE),
    ("DistilBertForTokenClassification", THREE),
    ("DistilBertForQuestionAnswering", {}),
    ("GPT2Model", {"n_inner": 20, "activation_function": "relu", "layer_norm_epsilon": 0.01}),
    ("GPT2LMHeadModel", {}),
    ("GPT2LMHeadModel", {"scale_attn_weights": False, "tie_word_embeddings": False}),
    ("GPT2LMHeadModel", {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True}),
    ("GPT2ForSequenceClassification", THREE | {"pad_token_id": 1}),
    ("GPT2ForTokenClassification", THREE),
    ("LlamaModel", {"num_key_value_heads": None, "rms_norm_eps": 0.01, "hidden_act": "gelu"}),
    ("LlamaForCausalLM", {"tie_word_embeddings": True, "attention_bias": True, "head_dim": 4}),
    ("LlamaForCausalLM", {"mlp_bias": True, "rope_parameters": {"rope_theta": 50.0}}),
    ("LlamaForCausalLM", {"rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
    ("LlamaForCausalLM", {"rope_parameters": LLAMA3, "head_dim": 32}),
    ("LlamaForCausalLM", {"rope_parameters": YARN, "head_dim": 32}),
    ("LlamaForCausalLM", {"rope_parameters": YARN | {"attention_factor": 0.7, "beta_fast": 4}}),
    ("LlamaForCausalLM", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    ("LlamaForSequenceClassification", THREE | {"pad_token_id": 0}),
    ("LlamaForTokenClassification", THREE),
    ("MistralForCausalLM", {"sliding_window": 5}),
    ("MistralForCausalLM", {"sliding_window": None}),
    ("Qwen2ForCausalLM", {"sliding_window": 5, "max_window_layers": 0}),
    ("Qwen2ForCausalLM", WINDOW | {"max_window_layers": 1}),
    ("Qwen3ForCausalLM", WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}),
    ("Qwen3Model", {"attention_bias": True}),
    ("T5ForConditionalGeneration", {"num_decoder_layers": 1}),
    (
        "T5ForConditionalGeneration",
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    ),
    ("T5Model", {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}),
    ("T5EncoderModel", {"feed_forward_proj": "gated-silu", "layer_norm_epsilon": 0.01}),
    ("WhisperForConditionalGeneration", {}),
    ("WhisperForConditionalGeneration", {"tie_word_embeddings": False}),
    ("WhisperModel", {"activation_function": "relu"}),
    (
        "ViTModel",
        {"qkv_bias": False, "num_channels": 1, "image_size": [8, 18], "patch_size": [2, 4]},
    ),
    ("ViTForImageClassification", THREE),
    ("Dinov2Model", {"use_swiglu_ffn": True, "qkv_bias": False}),
    ("Dinov2ForImageClassification", THREE | {"mlp_ratio": 2, "use_mask_token": False}),
    (
        "ResNetModel",
        {"layer_type": "basic", "downsample_in_first_stage": True, "hidden_act": "silu"},
    ),
    ("ResNetModel", {"downsample_in_bottleneck": True, "num_channels": 1, "hidden_act": "gelu"}),
    ("ResNetForImageClassification", THREE),
]


def saved(folder, name, options):
    reference = seeded_model(name, **options)
    reference.save_pretrained(folder)
    inputs = seeded_inputs(reference)
    return inputs, first_output(reference, inputs)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_the_plan_means_what_the_class_does(tmp_path, name, options):
    inputs, expected = saved(tmp_path, name, options)
    plan = sw.resolve_checkpoint(tmp_path)
    inputs = dict(with_defaults(plan.signature, (), inputs))
    program, state = plan.lower(), load_state(plan, tmp_path)
    (actual,) = interpret(program, inputs | {key: state[key] for key in program.weights}).values()
    assert_agrees(actual, expected, inputs)


@pytest.mark.parametrize(
    ("name", "options"), [case for case in CASES if case[0].startswith(("ViT", "Dinov2"))]
)
def test_a_state_dict_loads_where_saving_renames_it(tmp_path, name, options):
    reference = seeded_model(name, **options)
    reference.save_pretrained(tmp_path)
    plan = sw.resolve_checkpoint(tmp_path)
    np.testing.assert_equal(load_state(plan, reference.state_dict()), load_state(plan, tmp_path))


@pytest.mark.parametrize(
    ("name", "options"), [case if case[0] == "T5Model" else costly(*case) for case in CASES]
)
def test_native_code_gives_what_the_class_does(tmp_path, name, options):
    inputs, expected = saved(tmp_path, name, options)
    assert_agrees(sw.load(tmp_path)(**inputs), expected, inputs)
