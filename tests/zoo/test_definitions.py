import numpy as np
import pytest
import torch
from support.extent import costly

import shapewright as sw
from shapewright.importers.families.table import FAMILIES
from shapewright.torch import build
from shapewright.weights.rules import rules_of

# As torchvision and transformers count them, less BERT's pooler and DINOv2's mask token.
PUBLISHED_COUNTS = {
    "bert": 109_482_240 - 768 * 769,
    "dinov2": 86_580_480 - 768,
    "distilbert": 66_362_880,
    "gpt": 124_439_808,
    "llama": 6_738_415_616,
    "resnet": 25_557_032,
    "t5": 60_506_624,
    "vit": 86_567_656,
    "whisper": 37_760_640,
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
    families = {family.definition for family in FAMILIES.values()} | {"t5_encoder"}
    with_rules = {name for name in sw.zoo.NAMES if rules_of(sw.zoo(name))}
    assert with_rules == set(sw.zoo.CHECKPOINTS) | families


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("lenet", (3, 1, 28, 28)),
        ("dcgan", (2, 128)),
        ("mobilenet_v2", (1, 3, 32, 40)),
        costly("unet", (1, 3, 16, 32)),
    ],
)
def test_back_ends_agree(name, shape):
    module = build(sw.zoo(name), initialization_seed=0).eval()
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = module(x).detach().numpy()
    actual = sw.compile(sw.zoo(name), module.state_dict())(x)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("name", ["gpt", "llama"])
def test_a_classifier_in_half_precision_tells_padding_from_the_ids_near_it(name):
    sizes = {"vocabulary": 1001, "layers": 1, "width": 8, "hidden": 8, "heads": 1}
    plan = sw.zoo(name, **sizes, head="sequence", pad_id=1000, dtype="bfloat16")
    module, ids = build(plan, initialization_seed=0), torch.tensor([[5, 999, 1000]])
    unpadded = build(sw.zoo(name, **sizes, head="sequence", dtype="bfloat16"))
    unpadded.load_state_dict(module.state_dict())
    real = torch.ones_like(ids)
    torch.testing.assert_close(module(ids, real), unpadded(ids[:, :2], real[:, :2]))


def test_shapes_can_be_overridden():
    plan = sw.zoo("resnet18", input_shape=("B", 1, 64, 64), output_shape=("B", 10))
    assert plan.state["nodes.n_head.weight"].shape == (10, 512)


def test_unet_states_the_sizes_it_needs():
    assert sw.zoo("unet").requirements == ("H % 16 == 0", "W % 16 == 0")


@pytest.mark.parametrize(
    ("name", "advice"), [("ResNet-18", "did you mean resnet18"), ("../zoo/x", "it has bert, dcgan")]
)
def test_unknown_name(name, advice):
    with pytest.raises(sw.ShapewrightError, match=advice):
        sw.zoo(name)


def test_imagenet_classes():
    names = sw.zoo.imagenet_classes()
    assert (len(names), names[1], names[967]) == (1000, "goldfish, Carassius auratus", "espresso")
