"""Networks of transformers and timm, with nothing left to PyTorch."""

import pytest
import torch
from support.architectures import NAMES, small
from support.extent import costly
from torch.utils._pytree import tree_leaves

import shapewright as sw

pytestmark = pytest.mark.filterwarnings("error:Shapewright leaves")


def only(*names):
    return [name if name in names else costly(name) for name in NAMES]


def assert_close(found, expected):
    """To a part in 10,000 of each tensor's largest element, or in a million of them all."""
    largest = [each.abs().max().item() for each in expected]
    for ours, theirs, scale in zip(found, expected, largest, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * scale + 1e-6 * max(largest))


def outputs_and_gradients(module, inputs):
    outputs = [each for each in tree_leaves(module(**inputs)) if each is not None]
    torch.manual_seed(0)
    seeds = [torch.randn(each.shape) for each in outputs]
    trained = [each for each in module.parameters() if each.requires_grad]
    return outputs, torch.autograd.grad(outputs, trained, seeds, materialize_grads=True)


@pytest.mark.parametrize("name", only("LlamaForCausalLM"))
def test_outputs_and_gradients(name):
    torch._dynamo.reset()
    module, inputs = small(name)
    fast = torch.compile(module, backend="shapewright", fullgraph=True)
    found, expected = (outputs_and_gradients(each, inputs) for each in (fast, module))
    assert_close(found[0], expected[0])
    assert_close(found[1], expected[1])


@pytest.mark.parametrize("name", only("ViTModel"))
@torch.no_grad()
def test_exported_outputs(name):
    module, inputs = small(name)
    found = tree_leaves(sw.from_torch(module, (), inputs)(**inputs))
    expected = [each for each in tree_leaves(module(**inputs)) if each is not None]
    assert_close(list(map(torch.from_numpy, found)), expected)
