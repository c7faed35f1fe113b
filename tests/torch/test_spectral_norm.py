"""A layer with `spectral_norm` is PyTorch's own, with a parametrized weight."""

import copy
import pickle
import sys
from types import ModuleType

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

from shapewright.torch import network

LAYERS = {
    "linear(3": (lambda: nn.Linear(2, 3), (2,)),
    "conv1d(3, kernel_size=2": (lambda: nn.Conv1d(2, 3, 2), (2, 4)),
    "conv(3, kernel_size=2, stride=2": (lambda: nn.Conv2d(2, 3, 2, 2), (2, 4, 4)),
    "conv3d(3, kernel_size=2": (lambda: nn.Conv3d(2, 3, 2), (2, 3, 3, 3)),
    "deconv(3, kernel_size=2": (lambda: nn.ConvTranspose2d(2, 3, 2), (2, 4, 4)),
}
CAUSAL = "conv1d(3, kernel_size=2, causal=True"


def built(call, shape):
    model = network(
        f"{call}, spectral_norm=True)", input_shape=("B", *shape), initialization_seed=0
    )
    return model, torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("call", LAYERS)
def test_it_trains_as_pytorchs_does(call):
    make, shape = LAYERS[call]
    (model, x), theirs = built(call, shape), parametrizations.spectral_norm(make())
    ours = model[0]
    assert isinstance(ours, type(make()))
    theirs.load_state_dict(ours.state_dict())
    for layer in ours, theirs:
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        for _ in range(2):
            (layer(x) + layer(x)).square().mean().backward()
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict())
    assert_close(ours.eval().weight, theirs.eval().weight)


def test_a_layer_that_pads_one_side_has_the_weight_too():
    model, x = built(CAUSAL, (2, 4))
    layer = model.eval()[0]
    assert isinstance(layer, nn.Conv1d)
    assert_close(model(x), torch.conv1d(nn.functional.pad(x, (1, 0)), layer.weight, layer.bias))


@pytest.mark.parametrize("call", ["conv1d(3, kernel_size=2", CAUSAL])
def test_it_is_copied_and_pickled(call, monkeypatch):
    model, x = built(call, (2, 4))
    monkeypatch.setitem(sys.modules, "written", written := ModuleType("written"))
    exec(model.plan.to_python_source(), vars(written))
    (exported := written.Model()).load_state_dict(model.state_dict())
    for each in model.eval(), exported.eval():
        for other in copy.deepcopy(each), pickle.loads(pickle.dumps(each)):
            assert_close(other(x), model(x))
            assert_close(other.nodes.n_n0.weight, model[0].weight)
            assert list(other.state_dict()) == list(model.state_dict())


def test_it_can_be_removed_from_one_layer():
    (model, x), (other, _) = built("linear(3", (2,)), built("linear(3", (2,))
    parametrize.remove_parametrizations(model.eval()[0], "weight")
    assert sorted(model[0].state_dict()) == ["bias", "weight"]
    assert_close(pickle.loads(pickle.dumps(model))(x), other.eval()(x))
