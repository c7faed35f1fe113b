"""A published checkpoint of each family, against transformers, on real text and a real photo."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support.extent import costly
from support.published import CAT, fetched
from support.seeded_checkpoints import assert_agrees, first_output

import shapewright as sw

TEXTS = ["Ada Lovelace was born in London, and wrote the first program.", "Größer ist besser!"]


def inputs_of(repository, reference):
    if reference.main_input_name == "pixel_values":
        processor = transformers.AutoImageProcessor.from_pretrained(repository, backend="pil")
        return dict(processor(Image.open(CAT), return_tensors="np"))
    if reference.main_input_name == "input_features":
        tones = np.sin(np.arange(48000) ** 1.3 / 100)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
        inputs = dict(extractor(tones, sampling_rate=16000, return_tensors="np"))
        return inputs | {"decoder_input_ids": np.array([[50258, 50259, 50359, 50363]])}
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = dict(tokenizer(TEXTS, padding=True, return_tensors="np"))
    if reference.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = np.array([[0, 37, 9], [0, 100, 5]])
    return inputs


@pytest.mark.parametrize(
    "repository",
    [
        costly(name)
        for name in [
            "intfloat/e5-small-v2",
            "cross-encoder/ms-marco-MiniLM-L6-v2",
            "dslim/bert-base-NER",
            "FacebookAI/roberta-base",
            "FacebookAI/xlm-roberta-base",
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "distilbert/distilbert-base-cased-distilled-squad",
            "distilbert/distilgpt2",
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "google-t5/t5-small",
            "google/flan-t5-small",
            "openai/whisper-tiny",
            "google/vit-base-patch16-224",
            "facebook/dinov2-small",
            "microsoft/resnet-50",
        ]
    ],
)
def test_it_gives_what_transformers_does(repository):
    address = fetched(f"hf://{repository}")
    (name,) = transformers.AutoConfig.from_pretrained(repository).architectures
    reference = getattr(transformers, name).from_pretrained(repository, dtype=torch.float32)
    inputs = inputs_of(repository, reference)
    expected = first_output(reference, inputs)
    del reference
    assert_agrees(sw.load(address)(**inputs), expected, inputs, tolerance=1e-4)
