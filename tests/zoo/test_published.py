"""Each definition with its published weights, against code that shares nothing with ours.

The smallest of each kind always runs; SHAPEWRIGHT_TEST_ALL=1 adds the rest.
"""

import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.extent import costly
from support.published import CAT, checkpoint
from torch.nn import functional

import shapewright as sw
from shapewright.cli.inputs import read_tokenizer
from shapewright.torch import build
from shapewright.weights import companion, load_state


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def reference_model(kind, name):
    import transformers

    repository = checkpoint(name).removeprefix("hf://")
    return getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32).eval()


def assert_both_back_ends_give(name, *cases):
    plan, weights = sw.zoo(name), checkpoint(name)
    for make in (sw.compile, lambda plan, weights: build(plan, weights=weights).eval()):
        model = make(plan, weights)
        for inputs, expected in cases:
            actual = torch.as_tensor(model(*inputs))
            assert actual.shape == expected.shape
            assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()


def images(batch, height=224, width=224):
    return torch.randn(batch, 3, height, width, generator=torch.Generator().manual_seed(batch))


def plain_resnet(state, x):
    def conv_norm(x, conv, norm, stride):
        weight = state[f"{conv}.weight"]
        x = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(state[f"{norm}.{name}"] for name in names))

    x = functional.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({key[:8] for key in state if key.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in state else (stride, 1)
        h = x
        for n, step in enumerate(strides, 1):
            h = conv_norm(h.relu() if n > 1 else h, f"{block}.conv{n}", f"{block}.bn{n}", step)
        if f"{block}.downsample.0.weight" in state:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + h).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@pytest.mark.parametrize("name", ["resnet18", costly("resnet50")])
def test_resnets(name):
    state = load_file(companion(checkpoint(name), "model.safetensors"))
    batches = images(1), images(3)
    assert_both_back_ends_give(name, *(([x], plain_resnet(state, x)) for x in batches))


@pytest.mark.parametrize("name", [costly("vit_base")])
def test_vision_transformer(name):
    x = images(2)
    expected = reference_model("AutoModelForImageClassification", name)(x).logits
    assert_both_back_ends_give(name, ([x], expected))


def test_minilm_on_a_padded_batch():
    mask = torch.arange(19) < torch.tensor([[19], [3], [11]])
    ids = torch.randint(1000, 30522, mask.shape, generator=torch.Generator().manual_seed(0)) * mask
    reference = reference_model("AutoModel", "minilm")
    alone = [reference(row[real][None])[0].mean(1) for row, real in zip(ids, mask, strict=True)]
    assert_both_back_ends_give("minilm", ([ids, mask], functional.normalize(torch.cat(alone))))


@pytest.mark.parametrize("name", ["distilgpt2", costly("gpt2"), costly("smollm2_135m")])
def test_language_models(name):
    ids = torch.randint(49152, (2, 13), generator=torch.Generator().manual_seed(0))
    expected = reference_model("AutoModelForCausalLM", name)(ids).logits
    assert_both_back_ends_give(name, ([ids], expected))


@pytest.mark.parametrize("name", ["distilgpt2", costly("gpt2"), costly("smollm2_135m")])
def test_greedy_decoding(name):
    tokenizer = read_tokenizer(checkpoint(name))
    texts = "The history of the city begins with", "My favourite thing to cook at home is"
    ids = torch.tensor([tokenizer.encode(text)[:7] for text in texts])
    reference = reference_model("AutoModelForCausalLM", name)
    reference.generation_config.eos_token_id = None
    options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 24, "do_sample": False}
    expected = reference.generate(ids, **options)[:, 7:].tolist()
    plan, weights = sw.zoo(name), checkpoint(name)
    assert sw.compile(plan, weights).generate(ids, max_new_tokens=24).tolist() == expected
    assert build(plan, weights=weights).generate(ids, max_new_tokens=24).tolist() == expected


def test_smollm2_loads_as_bfloat16_without_a_copy():
    state = load_state(sw.zoo("smollm2_135m"), checkpoint("smollm2_135m"), keep_bfloat16=True)
    assert all(array.dtype == np.uint16 and not array.flags.owndata for array in state.values())


def test_a_photo_is_classified_without_torch():
    script = "import sys; sys.modules['torch'] = None; from shapewright.cli import main; main()"
    words = ["run", "zoo:resnet18", "--weights", checkpoint("resnet18"), CAT]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert len(lines) == 5
    assert "Egyptian cat" in lines[0]
