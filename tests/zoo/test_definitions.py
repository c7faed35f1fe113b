import numpy as np
import pytest
import torch

import shapewright as sw
from shapewright.torch import build
from shapewright.weights.rules import rules_of

# As torchvision and transformers count them; MiniLM's is without BERT's unused pooler.
PUBLISHED_COUNTS = {
    "distilgpt2": 81_912_576,
    "gpt2": 124_439_808,
    "lenet": 61_706,
    "minilm": 22_713_216 - 384 * 385,
    "mobilenet_v2": 3_504_872,
    "resnet18": 11_689_512,
    "resnet50": 25_557_032,
    "smollm2_135m": 134_515_008,
    "vit_base": 86_567_656,
}


@pytest.mark.parametrize(("name", "count"), PUBLISHED_COUNTS.items())
def test_parameter_count(name, count):
    assert sw.zoo(name).parameter_count == count


def test_just_the_definitions_with_a_checkpoint_have_rules():
    assert {name for name in sw.zoo.NAMES if rules_of(sw.zoo(name))} == set(sw.zoo.CHECKPOINTS)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("lenet", (3, 1, 28, 28)),
        ("dcgan", (2, 128)),
        ("mobilenet_v2", (1, 3, 32, 40)),
        ("unet", (1, 3, 16, 32)),
    ],
)
def test_back_ends_agree(name, shape):
    module = build(sw.zoo(name), initialization_seed=0).eval()
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = module(x).detach().numpy()
    actual = sw.compile(sw.zoo(name), module.state_dict())(x)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * abs(expected).max())


def test_shapes_can_be_overridden():
    plan = sw.zoo("resnet18", input_shape=("B", 1, 64, 64), output_shape=("B", 10))
    assert plan.state["nodes.n_head.weight"].shape == (10, 512)


def test_unet_states_the_sizes_it_needs():
    assert sw.zoo("unet").requirements == ("H % 16 == 0", "W % 16 == 0")


@pytest.mark.parametrize(
    ("name", "advice"), [("ResNet-18", "did you mean resnet18"), ("../zoo/x", "it has dcgan")]
)
def test_unknown_name(name, advice):
    with pytest.raises(sw.ShapewrightError, match=advice):
        sw.zoo(name)


def test_imagenet_classes():
    names = sw.zoo.imagenet_classes()
    assert (len(names), names[1], names[967]) == (1000, "goldfish, Carassius auratus", "espresso")
