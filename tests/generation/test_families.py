"""Generating from a checkpoint gives the tokens and logits of transformers' `generate`."""

import numpy as np
import pytest
import torch
from support.extent import costly
from support.seeded_checkpoints import seeded_inputs, seeded_model

import shapewright as sw

COUNT = 6


def theirs(reference, **inputs):
    reference.generation_config.eos_token_id = None
    result = reference.generate(
        **{name: torch.as_tensor(x) for name, x in inputs.items()},
        max_new_tokens=COUNT,
        repetition_penalty=1.3,
        pad_token_id=0,
        return_dict_in_generate=True,
        output_scores=True,
    )
    return result.sequences[:, -COUNT:].numpy(), torch.stack(result.scores).numpy()


def ours(model, ids, **inputs):
    seen = []
    hook = {"process_logits": lambda _, logits: seen.append(logits)}
    return model.generate(ids, COUNT, repetition_penalty=1.3, inputs=inputs, **hook), np.stack(seen)


def assert_same(actual, expected):
    assert actual[0].tolist() == expected[0].tolist()
    np.testing.assert_allclose(actual[1], expected[1], atol=3e-5)


def both(folder, name, **options):
    reference = seeded_model(name, **options)
    reference.save_pretrained(folder)
    return sw.load(folder), reference


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MistralForCausalLM", {"sliding_window": 5}),
        costly("GPT2LMHeadModel", {}),
        costly("LlamaForCausalLM", {"rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
        costly("Qwen2ForCausalLM", {}),
        costly(
            "Qwen3ForCausalLM",
            {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
        ),
    ],
)
def test_decoders_with_prompts_of_different_lengths(tmp_path, name, options):
    model, reference = both(tmp_path, name, **options)
    rows = [list(range(3, 20)), [9, 4]]
    alone = [theirs(reference, input_ids=[row]) for row in rows]
    expected = np.vstack([ids for ids, _ in alone]), np.hstack([logits for _, logits in alone])
    assert_same(ours(model, rows), expected)
    padded = np.array([rows[0], [0] * 15 + rows[1]])
    assert_same(ours(model, padded, attention_mask=padded > 0), expected)


def test_t5(tmp_path):
    model, reference = both(tmp_path, "T5ForConditionalGeneration", num_layers=1)
    inputs = seeded_inputs(reference)
    del inputs["decoder_input_ids"]
    assert_same(ours(model, [[0]], **inputs), theirs(reference, **inputs))
    first = {"input_ids": inputs["input_ids"][:1]}
    assert_same(ours(model, [[0]], **first), theirs(reference, **first))


@pytest.mark.parametrize("name", [costly("WhisperForConditionalGeneration")])
def test_whisper(tmp_path, name):
    model, reference = both(tmp_path, name)
    features = seeded_inputs(reference)["input_features"]
    new = model.generate([[1]], 70, inputs={"input_features": features})
    ids = torch.tensor(np.hstack([[[1], [1]], new[:, :-1]]))
    logits = reference(torch.tensor(features), decoder_input_ids=ids).logits
    assert logits.argmax(2).tolist() == new.tolist()
